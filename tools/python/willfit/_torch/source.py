"""From a module and its inputs to the text of a model file."""

import contextlib
import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import nn

from .._errors import TraceError
from . import formats
from .branches import DataDependent
from .compile_options import UNLIKE, Options, setting_for
from .compiling import Compilation
from .execution import Shapes
from .generalize import Generalizer
from .graph import Node, Role
from .inputs import Example
from .layers import stock_type
from .lists import SHORTEST_LIST
from .members import Members
from .recorder import MustOpen
from .scopes import close
from .session import Session, explain
from .spans import mark_spans
from .tree import Tree
from .unrolled import fit_texts
from .weightless import Twin, Weightless, awaits_first_call, unwrap
from .writer import Writer

# At 1, code broadcasts and squeezes in ways that it does at no other size.
TRACED_BATCH = 2
REQUIREMENTS = "\0"


@dataclass
class Source:
    text: str
    # What the reader should know of how far the text holds.
    warnings: list[str] = field(default_factory=list)
    # The paths of the layers that the module checkpoints by itself.
    checkpointed: list[str] = field(default_factory=list)
    holds_at_any_batch: bool = True
    # The batch that was asked for, or else that of the example tensors.
    batch: int | None = None
    training_failure: TraceError | None = None
    # The path of each parameter, by its id.
    parameters: dict[int, str] = field(default_factory=dict)


class Model(nn.Module):  # type: ignore[misc]
    """Holds a built-in layer that is a whole model."""

    def __init__(self, layer: Any) -> None:
        super().__init__()
        self.net = layer

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.net(*args, **kwargs)


def selectors(nodes: list[Node]) -> list[str]:
    def selector(node: Node) -> str:
        parent = node.parent
        is_whole_list = (
            parent and parent.role is Role.LIST and set(parent.children.values()) <= set(nodes)
        )
        return f"{parent.path}.*" if parent and is_whole_list else node.path

    return list(dict.fromkeys(map(selector, nodes)))


def materialized(module: Any, example: Example, sizes: dict[str, int]) -> Any:
    """Lazy layers learn their sizes from a first call, which a twin gets in the module's place."""
    if not any(map(awaits_first_call, module.modules())):
        return module
    twin = Twin(module).module
    args, kwargs, _ = example.make(sizes, None)
    try:
        with Weightless(), torch.no_grad():
            twin(*args, **kwargs)
    except Exception as error:
        raise TraceError(f"the first call of its lazy layers failed: {explain(error)}") from error
    for unused in filter(awaits_first_call, list(twin.modules())):  # these never get weights
        vars(unused).clear()
        unused.__class__ = nn.Module
        nn.Module.__init__(unused)
    return twin


@dataclass
class Draft:
    """The models as the traces at one set of sizes give them."""

    # The root's `require`s go in the place of REQUIREMENTS.
    text: str = ""
    pinned: set[str] = field(default_factory=set)
    constrains_batch: bool = False
    checkpointed: list[str] = field(default_factory=list)
    parameters: dict[int, str] = field(default_factory=dict)
    training_failure: TraceError | None = None
    # The options of each call of compiled code.
    compiled: list[Options] = field(default_factory=list)


class Importer:
    def __init__(self, module: Any, example: Example, compilation: Compilation) -> None:
        self.compilation = compilation
        self.module = module
        self.example = example
        self.shapes = Shapes()
        self.opened: set[str] = set()

    def draft(self, sizes: dict[str, int]) -> Draft:
        while True:
            try:
                return self.draft_of(Tree(self.module, self.opened), sizes)
            except MustOpen as needed:
                self.opened.add(needed.path)

    def draft_of(self, tree: Tree, sizes: dict[str, int]) -> Draft:
        draft = Draft()
        tree.compilation = self.compilation
        sessions = {each: Session(tree, self.example, self.shapes, each) for each in (False, True)}
        traces = {False: sessions[False].trace(sizes)}
        try:
            traces[True] = sessions[True].trace(sizes)
            draft.checkpointed = selectors(traces[True].checkpointed)
        except TraceError as error:  # it may want targets in training; inference is still of use
            draft.training_failure = error
        for is_training, trace in traces.items():
            found = Generalizer(trace.root, sizes, sessions[is_training].retrace).run()
            draft.pinned |= found.pinned
            draft.constrains_batch |= found.constrains_batch
            close(trace)
            if mark_spans(trace.root, trace.compiling.root):
                draft.compiled += trace.compiling.calls
        constants = [each for trace in traces.values() for each in trace.constants]
        members = Members(tree.root, constants, self.example.dims)
        for key, weight in tree.weights.items():
            if weight.is_parameter:
                draft.parameters[key] = members.path(tree.root, weight.value)
        writer = Writer(tree.root, members)
        bodies = [writer.add_trace(trace.root) for trace in traces.values()]
        inputs = zip(bodies[0].inputs, self.example.types, strict=True)
        head = [f"input {name}: {kind}" for (name, _), kind in inputs]
        draft.text = "\n\n".join(writer.write([*head, REQUIREMENTS]))
        return draft

    def unpin(self, draft: Draft, sizes: dict[str, int]) -> None:
        (name,) = draft.pinned
        try:
            others = {
                each: self.draft(sizes | {name: each}).text
                for each in (sizes[name] + 2, sizes[name] + 6)
            }
        except TraceError:
            return
        if text := fit_texts(draft.text, name, sizes[name], others):
            draft.text, draft.pinned = text, set()

    def run(self, title: str, sizes: dict[str, int]) -> Source:
        draft = self.draft(sizes)
        if draft.pinned == {"batch"} and sizes["batch"] < SHORTEST_LIST:  # too few trips to fold
            with contextlib.suppress(TraceError):
                larger = sizes | {"batch": 2 * SHORTEST_LIST}
                if (longer := self.draft(larger)).pinned == draft.pinned:
                    self.unpin(longer, larger)
                    draft = draft if longer.pinned else longer
        elif len(draft.pinned) == 1:
            self.unpin(draft, sizes)
        source = Source(
            "", [], draft.checkpointed, not draft.constrains_batch and "batch" not in draft.pinned
        )
        source.training_failure = draft.training_failure
        source.parameters = draft.parameters
        requirements = ""
        if draft.training_failure:
            source.warnings.append(f"training could not be traced: {draft.training_failure}")
            requirements += 'require not training, "training could not be traced"\n'
        for name in sorted(draft.pinned):
            reason = f"the module could be traced for one size of `{name}` only"
            source.warnings.append(f"{reason}, so the model requires {name} = {sizes[name]}")
            requirements += f'require {name} == {sizes[name]}, "{reason}"\n'
        models = draft.text.replace(f"{REQUIREMENTS}\n", requirements)
        source.text = f"{self.preamble(title)}\n\n{models}\n"
        settings = [] if source.holds_at_any_batch else [f"batch = {sizes['batch']}"]
        if draft.compiled:
            settings.append(f"compile = {setting_for(draft.compiled)}")
            source.warnings += [UNLIKE] * (len(set(draft.compiled)) > 1)
        is_channels_last, missed = formats.format_of(
            self.module.parameters(), self.example.channels_last
        )
        settings += [formats.SETTING] * is_channels_last
        source.warnings += [missed] if missed else []
        if settings:
            source.text += "\n".join(["\nscenario traced {", *settings, "}\n"])
        return source

    def preamble(self, title: str) -> str:
        shown = "".join(each if each.isprintable() else " " for each in title)
        lines = [f"# {shown}, traced with PyTorch {torch.__version__.split('+')[0]}."]
        for each in self.example.types:
            if each.is_attention_mask:
                amount = "some" if each.has_padding else "no"
                lines.append(f"# `{each.name}` is taken to mark {amount} padding.")
        return "\n".join(
            lines + [f"dim {name} = {size}" for name, size in self.example.sizes.items()]
        )


def import_at(module: Any, example: Example, title: str, whole: Compilation, batch: int) -> Source:
    sizes = ({"batch": batch} if example.has_batch else {}) | example.sizes
    module = materialized(module, example, sizes)
    root = Model(module) if stock_type(module) else module
    return Importer(root, example, whole).run(title, sizes)


def is_data_dependent(error: TraceError | None) -> bool:
    return error is not None and isinstance(error.__cause__ or error, DataDependent)


def import_near(attempt: Callable[[int], Source], wanted: int) -> Source:
    """Some modules take only one batch, and masks are evaluated only while they are small."""
    first = max(wanted, TRACED_BATCH)
    try:
        source = attempt(first)
    except TraceError as error:
        second = TRACED_BATCH if is_data_dependent(error) else wanted
        if second == first:
            raise
        return attempt(second)
    if wanted < first and not source.holds_at_any_batch:
        return attempt(wanted)
    if first > TRACED_BATCH and is_data_dependent(source.training_failure):
        return attempt(TRACED_BATCH)
    return source


def torch_source(
    module: Any,
    inputs: Any,
    title: str,
    dims: dict[str, int],
    batch: int | None = None,
    compiles: bool | None = None,
) -> Source:
    module, context = unwrap(module)
    if isinstance(module, torch.jit.ScriptModule):
        raise TraceError("TorchScript cannot be traced; give the module that it was made from")
    for name, size in ({"batch": batch or 1} | dims).items():
        if not hasattr(size, "__index__") or size < 1:
            raise TraceError(f"`{name}` must be a positive integer, not {size!r}")
    example = Example(module, inputs, {name: int(size) for name, size in dims.items()})
    wanted = example.batch if batch is None else int(batch)
    attempt = functools.partial(import_at, module, example, title, Compilation(compiles, context))
    source = import_near(attempt, wanted or TRACED_BATCH)
    source.batch = wanted
    return source
