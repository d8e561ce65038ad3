"""From the config of a model of text to a model file that holds in each mode and at any size."""

from dataclasses import replace
from typing import Any

import torch
import transformers

from .._errors import TraceError
from .._torch.execution import Shapes
from .._torch.graph import Form, Frame, Node, Role, Statement, Value, walk
from .._torch.inputs import Example
from .._torch.loops import LoopSite, MustUnroll
from .._torch.members import Members
from .._torch.recorder import MustOpen
from .._torch.regimes import Regime, trace_regimes
from .._torch.scopes import close
from .._torch.session import explain
from .._torch.source import TRACED_BATCH
from .._torch.text import quoted
from .._torch.tree import Tree
from .._torch.writer import Writer
from .attention import follow_call_settings, keeps_states
from .building import Config, build, keep_in_f32_lines, stored_dtype, traced_with
from .calls import DECODING, GPU_DECODING, INFERENCE, MODES, CallSession, Mode, Subject, takes
from .dtypes import in_each_dtype

DEFAULT_LENGTH = 2048
UNLIMITED_LENGTH = 1 << 20
LENGTH_KEYS = ("max_position_embeddings", "max_target_positions", "max_seq_len", "n_positions")
ROUTING_NOTE = "Experts assume balanced routing: each gets an equal share of the tokens."
UNUSED_NOTE = (
    "The input is text alone: the weights of {} count, but no activations, gradients or optimizer "
    "state of theirs."
)
ASKED_BY = {"generation": "generating", "training": "training"}


def longest_input(model: Any) -> int:
    config = model.config.get_text_config(decoder=True)
    limits = (getattr(config, key, None) for key in LENGTH_KEYS)
    return next((each for each in limits if isinstance(each, int) and each > 8), UNLIMITED_LENGTH)


def declare_experts(root: Frame) -> None:
    """A module that stacks its experts' weights is handed each token's choice of them."""
    for _, call in list(walk(root)):
        count = call.callee and getattr(call.callee.node.module, "num_experts", None)
        if not call.callee or not isinstance(count, int):
            continue
        weights = call.callee.node.weights.values()
        given = [each.value.seen for each in call.callee.inputs if isinstance(each.value, Value)]
        choices = [each.shape for each in given if getattr(each, "dtype", None) == torch.long]
        if any(each.tensor.dim() == 3 for each in weights) and [len(each) for each in choices] == [
            2
        ]:
            call.callee.statements[:0] = [
                Statement(Form.FUNCTION, name, args, time=call.time, context=call.context)
                for name, args in (("note", [ROUTING_NOTE]), ("routed", [count, choices[0][1]]))
            ]


def unused_parts(node: Node) -> list[str]:
    """The outermost models with layers of their own that nothing called."""
    parts = []
    for child in node.children.values():
        inside = list(child.descendants())
        if any(each.is_used for each in inside):
            parts += unused_parts(child) if child.role is not Role.BUILT_IN else []
        elif isinstance(child.module, transformers.PreTrainedModel):
            parts.append(f"`{child.path}`")
    return parts


def switches_experts(model: Any, traced: dict[Mode, list[Regime]]) -> bool:
    names = (each.name for _, each in walk(traced[DECODING][0].trace.root))
    return hasattr(model, "_optimize_model_for_decode") and "F.grouped_mm" in names


def trace_modes(subject: Subject, model: Any) -> tuple[dict[Mode, list[Regime]], dict[str, str]]:
    """The traces, and why each mode that has none could not be traced."""
    traced: dict[Mode, list[Regime]] = {}
    failures: dict[str, str] = {}
    if not model.can_generate():
        failures["generation"] = f"`{type(model).__name__}` does not generate"
    elif model.config.is_encoder_decoder:
        failures["generation"] = "it has both an encoder and a decoder"
    for mode in reversed(MODES):
        if mode.name in failures or (mode is GPU_DECODING and not switches_experts(model, traced)):
            continue
        session = CallSession(subject, mode)
        try:
            traced[mode] = trace_regimes(session, mode.length, TRACED_BATCH, longest_input(model))
        except TraceError as error:
            if mode is INFERENCE:
                raise
            failures[mode.name] = " ".join(str(error).split())
    whole = [each for each in MODES if each in traced and each.name not in failures]
    return {each: traced[each] for each in whole}, failures


def write_models(subject: Subject, model: Any) -> list[str]:
    failures: dict[str, str] = {}

    def trace_in(dtype: Any) -> tuple[dict[Mode, list[Regime]], bool]:
        traced, failed = trace_modes(replace(subject, dtype=dtype), model)
        if dtype == subject.dtype:
            failures.update(failed)
        elif reasons := [failed[name] for name in failed if name not in failures]:
            raise TraceError(reasons[0])
        return traced, any(each.branches_on_dtype for part in traced.values() for each in part)

    by_dtype, requirements = in_each_dtype(subject.tree, subject.dtype, trace_in)
    cases = [
        (regime.trace, (dtype, mode.condition, str(regime.condition)))
        for dtype, traced in by_dtype.items()
        for mode, regimes in traced.items()
        for regime in regimes
    ]
    traces = [trace for trace, _ in cases]
    has_states = keeps_states([each.root for each in traces])
    for trace in traces:
        follow_call_settings(trace.root, model, has_states)
        declare_experts(trace.root)
        close(trace)
    root = subject.tree.root
    constants = [each for trace in traces for each in trace.constants]
    writer = Writer(root, Members(root, constants, subject.example.dims))
    for trace, conditions in cases:
        writer.add_trace(trace.root, *conditions)
    head = ["input input_ids: i64[-1, seq]", *keep_in_f32_lines(model), *requirements]
    for name, reason in failures.items():
        head.append(f"require not {ASKED_BY[name]}, {quoted(f'{name} was not traced: {reason}')}")
    notes = [traced_with(transformers)]
    if unused := unused_parts(root):
        notes.append(UNUSED_NOTE.format(" and ".join(unused)))
    return writer.write([*head, *(f"note({quoted(each)})" for each in notes)])


def config_source(config: Config, trusted_folder: str | None = None) -> str:
    """In f32; the scenario that has the stored dtype and quantization is the caller's to add."""
    try:
        model = build(config, trusted_folder)
    except (Exception, SystemExit) as error:
        raise TraceError(explain(error)) from None
    name = type(model).__name__
    if not takes(model, "input_ids"):
        raise TraceError(f"`{name}` takes no tokens; give its inputs to `willfit import --torch`")
    example = Example(model, {"input_ids": "i64[-1, seq]"}, {})
    opened: set[str] = set()
    unrolled: set[LoopSite] = set()
    shapes, dtype = Shapes(), stored_dtype(config)
    while True:
        try:
            tree = Tree(model, opened)
            tree.unrolled = unrolled
            models = write_models(Subject(tree, example, shapes, dtype), model)
            break
        except MustOpen as needed:
            opened.add(needed.path)
        except MustUnroll as unlike:
            unrolled.add(unlike.site)
    preamble = [
        f"# {quoted(name)[1:-1]}, traced from its config.json.",
        "# willfit: ignore-file[unused-layer]",
        "import zoo.traced",
        f"dim seq = {min(DEFAULT_LENGTH, longest_input(model))}",
    ]
    return "\n\n".join(["\n".join(preamble), *models]) + "\n"
