"""What a call of `torch.compile` asked for, and the `compile` setting that covers several."""

import operator
import sys
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

from .text import quoted

# Inductor's switches that bear on memory: the default of each, and the value that takes more.
SWITCHES = {
    "triton.cudagraphs": (False, True),
    "max_autotune": (False, True),
    "max_autotune_gemm": (False, True),
    "shape_padding": (True, True),
    "layout_optimization": (True, True),
    "reorder_for_peak_memory": (True, False),
}
MODES = {
    frozenset({"triton.cudagraphs"}): "reduce-overhead",
    frozenset({"max_autotune"}): "max-autotune-no-cudagraphs",
    frozenset({"max_autotune", "triton.cudagraphs"}): "max-autotune",
}
# The tuning modes turn it on, and it only picks among launch sizes.
TUNES_LAUNCHES = "coordinate_descent_tuning"
# From the least memory to the most. Any other is not followed, and so comes last.
BACKENDS = ("inductor", "aot_eager", "cudagraphs")
UNLIKE = "the calls of `torch.compile` differ; all are counted with the options that take the most"


@dataclass(frozen=True)
class Options:
    backend: str = "inductor"
    # The switches that are not at their defaults, and the names of any other options.
    flipped: frozenset[str] = frozenset()
    others: frozenset[str] = frozenset()
    is_dynamic: bool = False
    budget: float = 1.0
    needs_one_graph: bool = field(default=False, compare=False)


def options_of(context: Any) -> Options:
    """Of one of Dynamo's contexts, under the configuration that holds now."""
    backend = context.callback
    while hasattr(backend, "_torchdynamo_orig_backend"):
        backend = backend._torchdynamo_orig_backend
    name = getattr(backend, "compiler_name", None) or getattr(backend, "__name__", "custom")
    given = {}
    if name == "inductor":
        if config := sys.modules.get("torch._inductor.config"):
            given = {key: operator.attrgetter(key)(config) for key in SWITCHES}
        given |= getattr(backend, "config", {})
    flipped = {key for key, (usual, _) in SWITCHES.items() if bool(given.get(key, usual)) != usual}
    return Options(
        str(name),
        frozenset(flipped),
        frozenset(given.keys() - {*SWITCHES, TUNES_LAUNCHES}),
        bool(context._dynamic),
        float(getattr(sys.modules.get("torch._functorch.config"), "activation_memory_budget", 1)),
        bool(getattr(context, "fullgraph", False)),
    )


def costliest(calls: Collection[Options]) -> Options:
    def rank(backend: str) -> tuple[int, str]:
        return (*BACKENDS, backend).index(backend), backend

    flipped = (
        key
        for key, (usual, costly) in SWITCHES.items()
        if (all if usual == costly else any)(key in each.flipped for each in calls)
    )
    return Options(
        max((each.backend for each in calls), key=rank),
        frozenset(flipped),
        frozenset(key for each in calls for key in each.others),
        any(each.is_dynamic for each in calls),
        max(each.budget for each in calls),
        all(each.needs_one_graph for each in calls),
    )


def setting_for(calls: Collection[Options], covers_optimizer: bool = False) -> str:
    options = costliest(calls)
    entries = {key: not SWITCHES[key][0] for key in options.flipped}
    entries |= dict.fromkeys(options.others, True)  # only the name matters
    listed = ", ".join(f"{quoted(key)}: {entries[key]}" for key in sorted(entries))
    mode = MODES.get(frozenset(entries))
    arguments = {
        f"mode={quoted(mode or '')}": mode,
        f"backend={quoted(options.backend)}": options.backend != "inductor",
        "fullgraph=True": options.needs_one_graph,
        "dynamic=True": options.is_dynamic,
        f"options={{{listed}}}": entries and not mode,
        f"activation_memory_budget={options.budget}": options.budget != 1,
        "optimizer=True": covers_optimizer,
    }
    given = ", ".join(text for text, is_given in arguments.items() if is_given)
    return f"Compile({given})" if given else "True"
