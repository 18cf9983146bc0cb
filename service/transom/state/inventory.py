"""What a task holds, and a digest of it.

The header carries the digest, so a restored task can prove that it has exactly the committed state.
That catches a store that missed deletes which compaction has since removed, and a damaged changelog.
"""

from collections.abc import Mapping

from xxhash import xxh3_64_intdigest

from transom.state.layout import HEADER, task_prefix, task_range
from transom.state.store import StoreView


class Inventory:
    def __init__(self) -> None:
        self._entries: dict[bytes, tuple[int, int]] = {}  # hash and size, by entry key
        self.digest = 0
        self.size = 0

    def __contains__(self, key: bytes) -> bool:
        return key in self._entries

    def apply(self, entries: Mapping[bytes, bytes | None]) -> None:
        for key, value in entries.items():
            old_hash, old_size = self._entries.pop(key, (0, 0))
            self.digest ^= old_hash
            self.size -= old_size
            if value is not None:
                new = self._entries[key] = (xxh3_64_intdigest(value, xxh3_64_intdigest(key)), len(value))
                self.digest ^= new[0]
                self.size += new[1]


def take_inventory(store: StoreView, task: int) -> Inventory:
    inventory = Inventory()
    skip = len(task_prefix(task))
    keys = [key for key in store.keys(*task_range(task)) if key[skip:] != HEADER]
    for at in range(0, len(keys), 32):
        some = keys[at : at + 32]
        inventory.apply({key[skip:]: value for key, value in zip(some, store.get(some), strict=True)})
    return inventory
