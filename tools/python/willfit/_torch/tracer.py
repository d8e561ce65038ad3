"""One trace: runs a twin of the module, and records the calls of its sub-modules."""

import contextlib
import functools
import gc
import inspect
import sys
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any
from unittest import mock

import torch
import torch.fx.experimental._config as meta_config
import torch.utils.checkpoint
from torch import nn

from .._errors import TraceError
from . import packing
from .bindings import PYTORCH
from .branches import Branches
from .compiling import Compiling
from .execution import Shapes
from .functions import FunctionTracer, tensors_in
from .graph import (
    Form,
    Frame,
    Input,
    Kind,
    Node,
    Role,
    Statement,
    Value,
    Weight,
    leaves,
    result_leaves,
    values_in,
)
from .inputs import Example
from .leftovers import Leftovers
from .loops import size_builtins
from .operators import is_writable
from .recorder import CACHED, MustOpen, Recorder
from .sizes import Traced
from .text import DTYPES
from .tree import Tree
from .vocabulary import vocabulary
from .weightless import Twin, meta_like

# PyTorch's classes are patched while a trace runs.
ONE_AT_A_TIME = threading.RLock()


@dataclass
class Trace:
    root: Frame
    leftovers: Leftovers
    constants: list[Weight]
    checkpointed: list[Node]
    compiling: Compiling


@functools.cache
def parameter_names(forward: Any) -> list[str]:
    try:
        parameters = list(inspect.signature(forward).parameters.values())[1:]
    except (TypeError, ValueError):
        return []
    return [each.name for each in parameters if each.kind is each.POSITIONAL_OR_KEYWORD]


def named_arguments(module: Any, args: Any, kwargs: Any) -> Iterator[tuple[str, int | None, Any]]:
    names = parameter_names(type(module).forward)
    for position, item in enumerate(args):
        yield names[position] if position < len(names) else "x", position, item
    for name, item in kwargs.items():
        yield name, names.index(name) if name in names else None, item


class Tracer:
    # Otherwise a loop with a trip for each index of an axis runs in full.
    folds_all_loops = False

    def __init__(
        self, tree: Tree, shapes: Shapes, is_training: bool, dtype: Any, branches: Branches
    ) -> None:
        self.tree = tree
        self.shapes = shapes
        self.dtype = dtype
        self.twin = Twin(tree.root.module, dtype, tree.uncast)
        self.twin.module.train(is_training)
        self.nodes = {id(self.twin.copies[key]): node for key, node in tree.nodes.items()}
        self.recorder = Recorder(tree, self.twin, is_training, branches)
        self.mode = FunctionTracer(self.recorder, shapes)
        self.thread = threading.get_ident()
        self.checkpointing: list[Frame] = []
        self.checkpointed: list[Node] = []
        # The tensors that outlived the result of the latest run.
        self.survivors: dict[Value, Any] = {}
        if is_training:
            for key, node in tree.nodes.items():
                node.stays_in_eval = not self.twin.copies[key].training

    def warm_up(self, example: Example, sizes: dict[str, int]) -> None:
        """Makes a first call, so that what it stores is there all along in the next."""
        self.run(example, sizes)
        self.twin.attributes.update(dict.fromkeys(self.recorder.values, CACHED))
        self.start_again()

    def start_again(self) -> None:
        old = self.recorder
        self.recorder = Recorder(self.tree, self.twin, old.root.is_training, old.branches)
        self.mode = FunctionTracer(self.recorder, self.shapes)

    def run(self, example: Example, sizes: dict[str, int]) -> Trace:
        recorder = self.recorder
        args, kwargs, tensors = example.make(sizes, self.dtype)
        for position, (spec, tensor) in enumerate(zip(example.types, tensors, strict=True)):
            recorder.root.inputs.append(
                Input(spec.name, recorder.watch(tensor, spec.name), position)
            )
            if (contents := spec.contents(tensor)) is not None:
                recorder.contents.known[id(tensor)] = [contents]
        if self.tree.compilation:
            recorder.compiling.begin(self.tree.compilation)
        with ONE_AT_A_TIME, self.patches(), self.mode:
            result = self.call_root(args, kwargs)
        outputs = [
            recorder.value_of(each)
            for each in result_leaves(result)
            if isinstance(each, torch.Tensor)
        ]
        inputs = [each.value for each in recorder.root.inputs]
        alive = [each for each in recorder.values.values() if each not in inputs]
        del result
        stored = [each for each in alive if each.death is None]
        self.survivors = {value: recorder.watchers[key]() for key, value in recorder.values.items()}
        recorder.watchers.clear()
        for value in alive:
            value.death = None
        # If there are no outputs to be seen, the result is an object that holds them.
        recorder.root.outputs = outputs or [each for each in alive if each not in stored]
        recorder.root.is_finished = True
        if not recorder.root.outputs:
            raise TraceError("`forward` returns no tensor")
        left = self.leave(alive, stored)
        return Trace(recorder.root, left, recorder.constants, self.checkpointed, recorder.compiling)

    def call_root(self, args: Any, kwargs: Any) -> Any:
        return self.twin.module(*args, **kwargs)

    def begin_call(self) -> None:
        """A model's frame has just become the running one."""

    def leave(self, alive: list[Value], stored: list[Value]) -> Leftovers:
        return Leftovers(self.recorder.root, alive, stored)

    @contextlib.contextmanager
    def patches(self) -> Iterator[None]:
        function_base = torch.autograd.function._SingleLevelFunction
        native_apply = vars(torch._C._FunctionBase)["apply"]
        replacements: list[tuple[Any, str, Callable[..., Any]]] = [
            (nn.Module, "_call_impl", self.call_module),
            (torch.autocast, "__init__", self.make_autocast),
            (
                torch.autocast,
                "__enter__",
                lambda _, block: self.recorder.autocasts.append(block.text),
            ),
            (torch.autocast, "__exit__", lambda *_: self.recorder.autocasts.pop() and None),
            (torch, "is_grad_enabled", self.is_grad_enabled),
            (torch.utils.checkpoint, "_checkpoint_without_reentrant_generator", self.checkpoint),
        ]
        with contextlib.ExitStack() as stack:
            for owner, name, replacement in replacements:
                diverted = self.divert(getattr(owner, name), replacement)
                stack.enter_context(mock.patch.object(owner, name, diverted))
            scopes = self.users_scopes()
            stack.enter_context(self.recorder.compiling.patches(self.divert, scopes))
            for scope in scopes:
                for name, item in size_builtins(self.recorder, self.folds_all_loops).items():
                    if name not in scope:
                        scope[name] = item
                        stack.callback(scope.pop, name)
            apply = self.divert(native_apply, self.call_function)
            stack.enter_context(mock.patch.object(function_base, "apply", classmethod(apply)))
            variable = self.divert(type.__call__, lambda *args, **_: args[2].detach())
            stack.enter_context(
                mock.patch.object(type(torch.autograd.Variable), "__call__", variable)
            )
            stack.enter_context(packing.recording(self.recorder, self.divert))
            stack.enter_context(meta_config.patch(meta_nonzero_assume_all_nonzero=True))
            stack.enter_context(warnings.catch_warnings())
            warnings.simplefilter("ignore")
            # Gradients are on in both modes, so that the module's own `no_grad` blocks show.
            stack.enter_context(torch.inference_mode(False))
            stack.enter_context(torch.enable_grad())
            if gc.isenabled():  # a collection would drop tensors at moments that no run repeats
                gc.disable()
                stack.callback(gc.enable)
            yield

    def users_scopes(self) -> list[dict[str, Any]]:
        """The globals that the modules' `forward`s see, but for PyTorch's own."""
        kinds = {type(node.module) for node in self.tree.nodes.values()}
        scopes = [getattr(inspect.unwrap(each.forward), "__globals__", {}) for each in kinds]
        scopes += [
            vars(sys.modules[each.__module__]) for each in kinds if each.__module__ in sys.modules
        ]
        return [
            each
            for each in scopes
            if not each.get("__name__", "").startswith(("torch.", "willfit."))
        ]

    def divert(self, original: Any, replacement: Callable[..., Any]) -> Callable[..., Any]:
        def diverted(*args: Any, **kwargs: Any) -> Any:
            if threading.get_ident() != self.thread:
                return original(*args, **kwargs)
            return replacement(original, *args, **kwargs)

        return diverted

    def make_autocast(
        self,
        original: Any,
        block: Any,
        device_type: str,
        dtype: Any = None,
        enabled: bool = True,
        *_: Any,
        **__: Any,
    ) -> None:
        original(block, "cpu", enabled=False)
        is_half = dtype in (torch.float16, torch.bfloat16)
        is_on = enabled and (is_half or dtype is None)
        block.text = f"autocast({(DTYPES[dtype] if is_half else '') if is_on else 'enabled=False'})"

    def is_grad_enabled(self, original: Any) -> bool:
        asker = sys._getframe(2).f_code.co_filename
        is_internal = asker.startswith(PYTORCH) or asker == Recorder.context.__code__.co_filename
        return bool(original()) and (is_internal or self.recorder.root.is_training)

    def checkpoint(self, *_: Any, **__: Any) -> Iterator[None]:
        self.checkpointing.append(self.recorder.frame)
        yield
        self.checkpointing.pop()

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        self.recorder.is_paused = True
        try:
            yield
        finally:
            self.recorder.is_paused = False

    def call_function(self, original: Any, cls: Any, *args: Any, **kwargs: Any) -> Any:
        """What a custom autograd function saves and frees is its own affair."""
        recorder = self.recorder
        if recorder.is_paused:
            return original(cls, *args, **kwargs)
        if cls is torch.utils.checkpoint.CheckpointFunction:
            for _ in self.checkpoint():
                result = args[0](*args[2:])
            return result
        with torch._C.DisableTorchFunction():
            inputs = values_in(recorder.describe(tensors_in([args, kwargs])))

        def run(*given: Any, **named: Any) -> Any:
            return original(cls, *given, **named)

        result = self.run_unseen(run, args, kwargs, None)
        with torch._C.DisableTorchFunction():
            for each in tensors_in(result):
                recorder.placeholder(cls.__name__, inputs, each)
        return result

    def run_unseen(self, func: Any, args: Any, kwargs: Any, key: Any) -> Any:
        def seen_by_mode(*given: Any, **named: Any) -> Any:
            with torch._C._EnableTorchFunction():
                return func(*given, **named)

        with self.paused(), torch._C.DisableTorchFunction():
            return self.shapes.run(seen_by_mode, args, kwargs, key)

    def call_module(self, original: Any, module: Any, /, *args: Any, **kwargs: Any) -> Any:
        module = self.twin.copies.get(id(module), module)
        node = self.nodes.get(id(module))
        frame: Frame | None = self.recorder.frame
        while frame and frame.node is not node:
            frame = frame.parent
        # A module that is made in `forward`, or that calls itself, is part of its caller.
        if self.recorder.is_paused or not node or frame:
            return original(module, *args, **kwargs)
        node.is_used = True
        is_checkpointed = self.checkpointing and self.checkpointing[-1] is self.recorder.frame
        if is_checkpointed and not any(each in self.checkpointed for each in node.lineage()):
            self.checkpointed.append(node)
        run = functools.partial(original, module)
        if isinstance(module, nn.RNNBase):  # Dynamo refuses even to look one up
            self.recorder.compiling.note_break(can_resume=False)
        if node.role is Role.PART:
            raise MustOpen(node)
        if node.role is Role.BUILT_IN:
            return self.call_built_in(node, run, args, kwargs)
        if node.role is Role.SEQUENTIAL:
            return self.call_stages(node, run, args, kwargs)
        return self.call_model(node, module, run, args, kwargs)

    def call_built_in(self, node: Node, run: Any, args: Any, kwargs: Any) -> Any:
        recorder = self.recorder
        signature = vocabulary().layer_inputs[str(node.constructor[0]).rstrip("(")]
        with torch._C.DisableTorchFunction():
            operands = [packing.as_operand(recorder, each) for each in args]
            given, named = recorder.describe((operands, kwargs))
        named = {name: item for name, item in named.items() if item is not None}
        if not signature.accepts(len(args), named) or not all(
            map(is_writable, leaves([given, named]))
        ):
            raise MustOpen(node)
        shapes_of = functools.partial(self.run_unseen, run, key=(node.constructor, self.dtype))
        statement = Statement(Form.LAYER, "", [node.value, *given], named)
        if args and isinstance(args[0], nn.utils.rnn.PackedSequence):
            output, state = packing.on_padded(node.module, shapes_of, *args, **kwargs)
            recorder.bind(recorder.add(statement), (output, state))
            return args[0]._replace(data=output[0]), state
        result = shapes_of(args, kwargs)
        recorder.bind(recorder.add(statement), result)
        return result

    def call_stages(self, node: Node, run: Any, args: Any, kwargs: Any) -> Any:
        recorder = self.recorder
        statement = recorder.add(Statement(Form.STAGES, "", [node.value]))
        outer, recorder.statements = recorder.statements, statement.stages
        try:
            result = run(*args, **kwargs)
        finally:
            recorder.statements = outer
        if not statement.stages:
            node.is_used = False
        elif (last := recorder.values.get(id(result))) and last.maker:
            recorder.name_results(last.maker, [last])
        return result

    def call_model(self, node: Node, module: Any, run: Any, args: Any, kwargs: Any) -> Any:
        recorder = self.recorder
        caller, outer = recorder.frame, recorder.statements
        frame = Frame(node, caller, module.training, recorder.context())
        with torch._C.DisableTorchFunction():
            for name, position, item in named_arguments(module, args, kwargs):
                parts = item if isinstance(item, (list, tuple)) else [item]
                if parts and all(isinstance(each, torch.Tensor) for each in parts):
                    described = recorder.describe(list(item) if parts is item else item)
                    frame.inputs.append(Input(name, described, position))
        statement = recorder.add(Statement(Form.LAYER, "", [node.value], callee=frame))
        recorder.frame, recorder.statements = frame, frame.statements
        try:
            self.begin_call()
            result = run(*args, **kwargs)
            with torch._C.DisableTorchFunction():
                # A module that hands its input back still gives its caller a variable.
                if (
                    isinstance(result, torch.Tensor)
                    and recorder.value_of(result).frame is not frame
                ):
                    passed, result = result, meta_like(result)
                    recorder.contents.copy(passed, result)
                    recorder.watch(result).origin = recorder.value_of(passed)
                    del passed
        finally:
            recorder.frame, recorder.statements = caller, outer
            frame.is_finished = True
        self.hand_over(statement, frame, list(result_leaves(result)))
        return result

    def hand_over(self, call: Statement, frame: Frame, returned: Sequence[Any]) -> None:
        """Whatever the call made that is still alive, returned or not, is now the caller's."""
        recorder = self.recorder
        call.results = []
        alive = {key: None for key, value in list(recorder.values.items()) if value.frame is frame}
        numbers = {id(each): each for each in returned if isinstance(each, Traced)}
        keys = set(map(id, returned))
        named = []
        for key in dict.fromkeys([*map(id, returned), *alive]):
            if key in alive and key in recorder.values:
                inner = recorder.values[key]
                outer = recorder.values[key] = Value(Kind.TENSOR, recorder.frame, seen=inner.seen)
                is_passed_through = inner.origin is not None and inner.maker is None
                inner = inner.origin if is_passed_through and inner.origin else inner
            elif key in numbers and numbers[key].value.frame is frame:
                inner = numbers[key].value
                outer = numbers[key].value = Value(Kind.PLAIN, recorder.frame, seen=inner.seen)
            else:
                continue
            outer.origin = inner
            frame.outputs.append(inner)
            call.results.append(outer)
            outer.maker = call
            if key in keys:
                named.append(outer)
        recorder.name_results(call, named)
