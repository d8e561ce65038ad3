"""Where in the user's code the script is, and what it calls things."""

import functools
import inspect
import os
import sys
import sysconfig
from collections.abc import Collection, Iterator
from types import CodeType, FrameType
from typing import Any, NamedTuple

from .._torch.bindings import PACKAGE, PYTORCH
from .._torch.weightless import uncompiled

LIBRARIES = (PACKAGE, *(sysconfig.get_path(each) + os.sep for each in ("stdlib", "platstdlib")))
MOST_PARTS = 32


class Holder(NamedTuple):
    """A variable of the user's."""

    depth: int
    code: CodeType
    name: str


@functools.cache
def is_users(path: str) -> bool:
    is_installed = {"site-packages", "dist-packages"} & set(path.split(os.sep))
    return os.path.isabs(path) and not is_installed and not path.startswith(LIBRARIES)


def frames() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe(1)
    while frame:
        yield frame
        frame = frame.f_back


class Places:
    def __init__(self, home: str) -> None:
        self.home = home
        self.paths: dict[str, str] = {}

    def spell(self, path: str, line: int) -> str:
        if path not in self.paths:
            relative = os.path.relpath(path, self.home)
            self.paths[path] = "".join(each if each.isprintable() else "?" for each in relative)
        return f"{self.paths[path]}:{line}"

    def here(self, within_module: bool = False) -> str:
        """A library's module has no line of the user's within it."""
        has_left_tracer = False
        for frame in frames():
            code = frame.f_code
            if is_users(code.co_filename):
                return self.spell(code.co_filename, frame.f_lineno)
            if within_module and has_left_tracer and code.co_name == "call_model":
                break
            has_left_tracer |= not code.co_filename.startswith(PACKAGE)
        return ""


def is_called_by_user() -> bool:
    outside = (each.f_code.co_filename for each in frames())
    return is_users(next(each for each in outside if not each.startswith((PACKAGE, PYTORCH))))


def scopes() -> Iterator[tuple[CodeType, dict[str, Any]]]:
    """The variables of the user's frames, from the innermost."""
    for frame in frames():
        if is_users(frame.f_code.co_filename):
            scope = frame.f_locals
            variables = {key: each for key, each in scope.items() if key.isidentifier()}
            if type(scope) is dict and frame.f_code.co_flags & inspect.CO_OPTIMIZED:
                scope.clear()  # it is a copy, which would keep the frame's tensors alive
            yield frame.f_code, variables


def variable_holding(item: Any) -> str | None:
    names = (
        name for _, scope in scopes() for name, each in scope.items() if uncompiled(each) is item
    )
    return next((each for each in names if each != "self"), None)


def parts_of(name: str, item: Any) -> Iterator[tuple[str, Any]]:
    """A list is left out, since its items come and go."""
    kind = type(item)
    if issubclass(kind, tuple):
        parts: Any = dict(enumerate(item[: MOST_PARTS + 1]))
    elif issubclass(kind, dict):
        parts = item
    else:
        is_own = is_users(getattr(sys.modules.get(kind.__module__), "__file__", None) or "")
        parts = vars(item) if is_own and kind.__dictoffset__ else {}
    if len(parts) <= MOST_PARTS:
        yield from ((f"{name}_{key}", part) for key, part in dict.items(parts))


def holders(keys: Collection[int]) -> dict[int, Holder]:
    """For each of the objects with these ids that a variable holds, the outermost that does."""
    found: dict[int, Holder] = {}
    for depth, (code, scope) in enumerate(reversed(list(scopes()))):
        parts = [part for name, item in scope.items() for part in parts_of(name, item)]
        for name, item in (*scope.items(), *parts):
            if id(item) in keys:
                found.setdefault(id(item), Holder(depth, code, name.removeprefix("self_")))
    return found
