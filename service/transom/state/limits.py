"""How much an operator holds and does at a time. No result depends on these."""

from dataclasses import dataclass, replace
from typing import Literal

Compression = Literal["zstd", "lz4"]


@dataclass(frozen=True)
class Limits:
    """Sizes in bytes are of decoded frames. Tests lower these, so that a few records reach every path."""

    memory_bytes: int  # about the most that it keeps in memory
    close_rows: int = 200_000  # about the most rows that one `on_watermark` gives, and one transaction holds
    first_close_rows: int = 65_536  # until more are needed: at 256 bytes each, a trusted transaction's worth
    # In over and count windows, about the most values that those rows are built from.
    close_items: int = 2_000_000
    # A step holds several copies of its rows, but below this its fixed cost would outweigh the saving.
    least_step_bytes: int = 2**20

    # Keyed tables and time queues.
    compression: Compression = "zstd"  # of a keyed table's blocks
    block_groups: int = 4096  # the most groups in a keyed table's block
    blocks_at_once: int = (
        64  # how many of those are decoded together, and how many thin ones a flush rewrites
    )
    spare_addresses: int = 100_000  # so that a small table is not indexed anew at every commit
    block_rows: int = 16_384  # the most rows in a time queue's block
    overflow_bytes: int = 16 * 1024  # about the most of one state, or of a group's waiting rows, to rewrite

    # Sliced windows.
    slice_block_bytes: int = 2**20
    tier_blocks: int = 8  # this many blocks of about one size are merged

    # Sessions.
    pieces_at_once: int = 8  # the most releases from the reorder buffer in one `on_watermark`

    # Count windows.
    merge_rows: int = 250_000  # about the most copies of slices in memory at once
    scan_overlap: int = 8  # where a slice is in more windows than this, two scans are cheaper than copies

    # Over windows.
    first_groups: int = 256  # how many groups are stepped together while the size of their tails is unknown
    items_at_once: int = 400_000  # where states grow: about the most values that the states in memory hold
    page_rows: int = 32  # unlike the rest, part of the stored format: a store must always get the same

    # Wheels.
    most_compaction_bytes: int = 32 * 2**20  # above this, a step's transaction would grow long
    wheel_block_bytes: int = 64 * 1024  # small, since a query decodes a block to read one group
    patience: int = 3  # a roll-up rewrites at most this many times what it frees of the write-ahead area

    def share(self, parts: int) -> "Limits":
        """The limits of one of so many parts that divide the memory between them."""
        return replace(self, memory_bytes=self.memory_bytes // parts)

    def share_steps(self, parts: int) -> "Limits":
        """The limits of one of so many operators that may all take their largest step at once."""
        return replace(
            self,
            close_rows=max(self.close_rows // parts, 1),
            merge_rows=max(self.merge_rows // parts, 1),
            items_at_once=max(self.items_at_once // parts, 1),
        )

    def closing(self, rows: int) -> "Limits":
        """With this for `close_rows`. Below the first limit, rewriting state is scaled alike."""
        scale = min(rows / min(self.first_close_rows, self.close_rows), 1)
        return replace(
            self,
            close_rows=rows,
            blocks_at_once=max(int(self.blocks_at_once * scale), 1),
            most_compaction_bytes=max(int(self.most_compaction_bytes * scale), 1),
        )

    @property
    def close_bytes(self) -> int:
        """About the most of a window's state that one `on_watermark` takes."""
        return max(self.memory_bytes // 4, self.least_step_bytes)

    @property
    def compaction_bytes(self) -> int:
        """About the most of a wheel that one commit compacts."""
        return min(max(self.memory_bytes // 6, self.least_step_bytes), self.most_compaction_bytes)

    def close_load(self, rows: int, size: int) -> float:
        """The fraction of one `on_watermark` call that these rows of a sliced window take."""
        return max(rows / self.close_rows, size / self.close_bytes)
