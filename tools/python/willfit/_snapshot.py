"""`read_snapshot`, with the names that the JSON report gives the figures."""

import json
import os
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

from ._api import Settings, flags_for, pose
from ._program import run
from ._result import record

if TYPE_CHECKING:
    from typing_extensions import Unpack


@dataclass(frozen=True)
class LiveLine:
    """The live blocks that one line made for one purpose."""

    bytes: int
    blocks: int
    largest_bytes: int
    stranded_bytes: int
    kind: str
    # A frame has a `file`, a `line` and a `function`.
    source: dict[str, Any] | None
    inside: dict[str, Any] | None
    operator: str


@dataclass(frozen=True)
class OutOfMemory:
    cause: Literal["need", "fragmentation", "limit"]
    request_bytes: int
    device_free_bytes: int
    short_bytes: int
    largest_usable_block_bytes: int
    free_on_other_streams_bytes: int
    outside_bytes: int | None
    avoided_by_expandable_segments: bool | None
    later_allocations: int


@dataclass(frozen=True)
class RecordedGpu:
    index: int
    capacity_bytes: int | None
    start_bytes: int
    peak_requested_bytes: int
    peak_allocated_bytes: int
    peak_reserved_bytes: int
    expandable_reserved_bytes: int | None
    out_of_memory: OutOfMemory | None
    # When memory ran out, or else at the peak.
    moment: dict[str, Any]
    lines: list[LiveLine]
    notes: list[str]


@dataclass(frozen=True, repr=False, eq=False)
class Snapshot:
    """It prints as `willfit report` does."""

    # Those that ran out of memory are first.
    gpus: list[RecordedGpu]
    # None without a model.
    comparison: dict[str, Any] | None
    json: dict[str, Any]
    table: str

    @property
    def out_of_memory(self) -> OutOfMemory | None:
        return self.gpus[0].out_of_memory

    def __repr__(self) -> str:
        return self.table


def gpu_of(data: dict[str, Any]) -> RecordedGpu:
    return record(
        RecordedGpu,
        data,
        out_of_memory=data["out_of_memory"] and record(OutOfMemory, data["out_of_memory"]),
        lines=[record(LiveLine, each) for each in data["moment"]["lines"]],
    )


def read_snapshot(
    path: str | os.PathLike[str],
    model_or_path: Any = None,
    inputs: Any = None,
    **settings: "Unpack[Settings]",
) -> Snapshot:
    """What a file of `torch.cuda.memory._dump_snapshot` shows. It is never unpickled.

    With a model, as `analyze` takes one, it also says where the run and the prediction part.
    Without one, the only settings are `device` and `budget`.
    """
    flag = f"--snapshot={os.fspath(path)}"
    question = pose("" if model_or_path is None else model_or_path, inputs, settings)
    if model_or_path is None:
        words = ["report", flag, *flags_for(question.settings)]
        report, table = run([*words, "--format=json"]), run(words)
    else:
        # This raises the model's errors, and settles its settings.
        question.answer("report")
        report, table = question.ask("report", flag, "--format=json"), question.ask("report", flag)
    data = json.loads(report)["snapshot"]
    comparison = next(iter(data["comparisons"]), None)
    return Snapshot([gpu_of(each) for each in data["gpus"]], comparison, data, table.rstrip("\n"))
