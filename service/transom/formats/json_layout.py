"""The quick JSON parser: a msgspec Struct that holds the wanted paths and skips all else."""

import re
from collections.abc import Mapping, Sequence
from operator import attrgetter
from typing import Any, Final

import msgspec

from transom.formats.json_lanes import Lane
from transom.formats.reading import FieldPath

# msgspec refuses field names that JSON would escape.
_NEEDS_ESCAPE: Final = re.compile(r'["\\\x00-\x1f]')


def _refuse(_: bytes) -> Any:
    raise msgspec.DecodeError


class Layout:
    """The lanes of one JSON object, and of the objects inside it."""

    def __init__(self, lanes: Mapping[FieldPath, Lane]) -> None:
        self._lanes = lanes
        self._leaves: dict[str, FieldPath] = {}
        self._branches: dict[str, tuple[str, Layout]] = {}
        fields: list[tuple[str, Any, Any]] = []
        renames: dict[str, str] = {}
        self._usable = True
        for place, name in enumerate(dict.fromkeys(path[0] for path in lanes)):
            attribute = f"f{place}"
            inner = {path[1:]: lane for path, lane in lanes.items() if path[0] == name}
            if _NEEDS_ESCAPE.search(name) or (() in inner and len(inner) > 1):
                self._usable = False  # no Struct can describe this, so the lenient parser gets every record
                continue
            renames[attribute] = name
            if () in inner:
                self._leaves[attribute] = (name,)
                fields.append((attribute, inner[()].annotation, inner[()].absent))
            else:
                branch = Layout(inner)
                self._usable &= branch._usable
                self._branches[attribute] = (name, branch)
                fields.append((attribute, branch._struct | None, None))
        self._struct: Any = msgspec.defstruct("Record", fields, rename=renames, gc=False)
        self._empty = self._struct()
        self._parse = msgspec.json.Decoder(self._struct).decode if self._usable else _refuse

    def parse_all(self, values: Sequence[Any]) -> tuple[list[Any], list[int]]:
        """A record for each value, and the rows that did not parse; their records are empty."""
        records: list[Any] = []
        refused: list[int] = []
        parsed = map(self._parse, values)
        while True:
            try:
                records.extend(parsed)  # keeps what came before a failure, and goes on after it
            except (msgspec.DecodeError, RecursionError):
                refused.append(len(records))
                records.append(self._empty)
            else:
                return records, refused

    def columns(self, records: list[Any]) -> dict[FieldPath, list[Any]]:
        if not self._usable:
            return {path: [lane.absent] * len(records) for path, lane in self._lanes.items()}
        found = {path: list(map(attrgetter(attribute), records)) for attribute, path in self._leaves.items()}
        for attribute, (name, branch) in self._branches.items():
            empty = branch._empty
            inner = [record or empty for record in map(attrgetter(attribute), records)]
            found |= {(name, *path): values for path, values in branch.columns(inner).items()}
        return found
