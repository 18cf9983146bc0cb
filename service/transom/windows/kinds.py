"""The table of window kinds. A new kind is one module and one line here."""

from collections.abc import Callable, Mapping

from transom.windows.contract import Blueprint, Window
from transom.windows.count import CountWindow
from transom.windows.over import OverWindow
from transom.windows.session import SessionWindow
from transom.windows.sliced import SlicedWindow
from transom.windows.wheel import WheelWindow

KINDS: Mapping[str, Callable[[Blueprint], Window]] = {
    "tumbling": SlicedWindow,
    "sliding": SlicedWindow,
    "hopping": SlicedWindow,
    "cumulative": SlicedWindow,
    "session": SessionWindow,
    "count": CountWindow,
    "over": OverWindow,
    "wheel": WheelWindow,
}


def build_window(blueprint: Blueprint) -> Window:
    """Check and compile a pipeline's window. Raises SettingsError."""
    return KINDS[blueprint.settings.window.type](blueprint)
