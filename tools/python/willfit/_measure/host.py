"""Keeps a run from taking the machine's last memory, and tells when memory has run out."""

import contextlib
import re
import resource
import sys
from pathlib import Path

# The rest is left to the machine's other work.
SHARE_OF_AVAILABLE = 0.8
# For PyTorch's own needs, the profiler's and the compiler's.
ROOM_BEYOND_TENSORS = 2 << 30
HOST_SIGNS = ("can't allocate memory", "Cannot allocate memory", "bad_alloc")
# cuDNN says the last when the workspace of no plan could be had.
GPU_SIGNS = ("out of memory", "_ALLOC_FAILED", "ALLOCATION_FAILED", "unable to find an engine")


def kernel_figure(path: str, name: str) -> int:
    return 1024 * int(re.findall(rf"{name}:\s*(\d+) kB", Path(path).read_text("latin-1"))[0])


def offer_to_killer() -> None:
    """If the host does run out, this is the process that Linux ends."""
    with contextlib.suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")


def limit_memory(budget: int | None) -> None:
    """Past the limit, allocations fail. A budget is for the tensors, so it leaves room for more."""
    if sys.platform != "linux":
        return
    room = int(SHARE_OF_AVAILABLE * kernel_figure("/proc/meminfo", "MemAvailable"))
    if budget:
        room = min(room, 2 * budget + ROOM_BEYOND_TENSORS)
    limit = kernel_figure("/proc/self/status", "VmData") + room
    soft, hard = resource.getrlimit(resource.RLIMIT_DATA)
    if soft == resource.RLIM_INFINITY or limit < soft:
        resource.setrlimit(resource.RLIMIT_DATA, (limit, hard))


def shortage_in(error: BaseException | None) -> tuple[str, str] | None:
    """`host` or `gpu`, and the message, if a lack of memory is the error or among its causes."""
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        message = str(error).strip().partition("\n")[0]
        if isinstance(error, MemoryError) or any(sign in message for sign in HOST_SIGNS):
            return "host", re.sub(r"^\[enforce fail at .*?\] err == 0\. ", "", message)
        if type(error).__name__ == "OutOfMemoryError" or any(s in message for s in GPU_SIGNS):
            # What follows is general advice.
            return "gpu", message.partition(" If reserved but unallocated")[0]
        error = error.__cause__ or error.__context__
    return None
