"""How much the operator holds and does at a time. No result depends on these."""

from dataclasses import dataclass

from transom.state.blocks import BLOCK_BYTES
from transom.windows.contract import CLOSE_ROWS
from transom.windows.sliced.partials import SHARDS


@dataclass(frozen=True)
class Limits:
    """Sizes in bytes are of decoded frames."""

    cache_bytes: int
    close_bytes: int
    whole_windows: bool  # `top` must see all of a window's groups together
    close_rows: int = CLOSE_ROWS
    block_bytes: int = 2 * BLOCK_BYTES
    pile_blocks: int = 8  # this many blocks of about one size are merged

    def load(self, rows: int, size: int) -> float:
        """The share of one close that these rows take."""
        return max(rows / self.close_rows, size / self.close_bytes)

    def rounded(self, place: int) -> int:
        """The first place from this one on at which a close may stop."""
        return -(-place // SHARDS) * SHARDS if self.whole_windows else place
