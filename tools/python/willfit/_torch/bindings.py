"""Reading, from the caller's bytecode, the variables that a result is about to be bound to.

The names only make the text readable. Lifetimes are observed, and do not depend on them.
"""

import bisect
import dis
import functools
import os
import sys
from types import CodeType, FrameType

import torch

OURS = os.path.dirname(__file__) + os.sep
PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
TRACERS = (OURS, f"{PACKAGE}_script{os.sep}")
PYTORCH = os.path.dirname(torch.__file__) + os.sep


@functools.lru_cache(maxsize=1024)
def instructions(code: CodeType) -> tuple[list[int], list[dis.Instruction]]:
    found = [each for each in dis.get_instructions(code) if each.opname != "EXTENDED_ARG"]
    return [each.offset for each in found], found


def stored_names(following: list[dis.Instruction]) -> list[str]:
    names: list[str] = []
    for each in following:
        if each.opname == "STORE_FAST_STORE_FAST":
            names += each.argval
        elif each.opname == "STORE_FAST_LOAD_FAST":
            return [*names, each.argval[0]]
        elif each.opname in ("STORE_FAST", "STORE_DEREF", "STORE_NAME", "STORE_GLOBAL"):
            names.append(each.argval)
        elif each.opname != "UNPACK_SEQUENCE":
            break
    return names


def is_looped_over(frame: FrameType) -> bool:
    """Whether the result of the frame's present call goes straight to a `for`, or comprehension."""
    offsets, code = instructions(frame.f_code)
    start = bisect.bisect_right(offsets, frame.f_lasti)
    return [each.opname for each in code[start : start + 1]] == ["GET_ITER"]


def users_frame() -> FrameType:
    frame = sys._getframe(1)
    while frame.f_back and frame.f_code.co_filename.startswith((*TRACERS, PYTORCH)):
        frame = frame.f_back
    return frame


def bound_names() -> tuple[list[str], bool]:
    """The names, and whether the result is unpacked into them."""
    frame: FrameType | None = sys._getframe(1)
    while frame and frame.f_code.co_filename.startswith(TRACERS):
        frame = frame.f_back
    while frame and not frame.f_code.co_filename.startswith(TRACERS):
        if not frame.f_code.co_filename.startswith(PYTORCH):
            offsets, code = instructions(frame.f_code)
            start = bisect.bisect_right(offsets, frame.f_lasti)
            if start < len(code) and code[start].opname != "RETURN_VALUE":
                names = stored_names(code[start : start + 16])
                is_unpacked = code[start].opname == "UNPACK_SEQUENCE"
                return names if is_unpacked else names[:1], is_unpacked
        frame = frame.f_back
    return [], False
