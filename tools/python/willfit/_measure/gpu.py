"""The first visible GPU: what it is, and what this process takes of it."""

from pathlib import Path
from typing import Any

import torch

# With stacks, each takes some kilobytes. The latest are kept.
MOST_SNAPSHOT_ENTRIES = 100_000


def describe_gpu() -> dict[str, Any]:
    card = torch.cuda.get_device_properties(0)
    return {
        "product": card.name,
        "uuid": str(card.uuid),
        "capability": 10 * card.major + card.minor,
        "total_bytes": card.total_memory,
    }


def statistic(name: str) -> int:
    return int(torch.cuda.memory_stats().get(name, 0))


class Gpu:
    def __init__(self, free_before: int | None) -> None:
        """`free_before` is what nvidia-smi gave as free before this process began."""
        self.free_before = free_before
        self.earlier_allocated = 0
        torch.cuda.init()
        torch.cuda.synchronize()

    def context_bytes(self) -> int | None:
        """What the process takes outside PyTorch's allocator.

        It is told from the card's free memory, since a container hides nvidia-smi's processes.
        """
        if self.free_before is None:
            return None
        taken = self.free_before - int(torch.cuda.mem_get_info()[0])
        context = taken - statistic("reserved_bytes.all.current")
        return context if context > 0 else None  # or else another process has given some back

    def hold_to(self, limit: int | None) -> None:
        """Leaves the allocator what the context leaves of `limit`; that grows as kernels load."""
        if limit is None:
            return
        room = max(0, limit - (self.context_bytes() or 0))
        torch.cuda.set_per_process_memory_fraction(min(1.0, room / torch.cuda.mem_get_info()[1]))
        if statistic("reserved_bytes.all.peak") > room:
            self.earlier_allocated = self.most_allocated()
            torch.cuda.empty_cache()
            torch.cuda.reset_peak_memory_stats()

    def most_allocated(self) -> int:
        return max(self.earlier_allocated, statistic("allocated_bytes.all.peak"))

    def figures(self) -> dict[str, int]:
        reserved = statistic("reserved_bytes.all.peak")
        figures = {"allocated_bytes": self.most_allocated(), "reserved_bytes": reserved}
        if context := self.context_bytes():
            figures |= {"context_bytes": context, "process_bytes": reserved + context}
        return figures

    def start_snapshot(self) -> None:
        torch.cuda.memory._record_memory_history(
            "all", context="all", stacks="python", max_entries=MOST_SNAPSHOT_ENTRIES
        )

    def save_snapshot(self, path: Path) -> None:
        torch.cuda.memory._dump_snapshot(str(path))
        torch.cuda.memory._record_memory_history(None)
