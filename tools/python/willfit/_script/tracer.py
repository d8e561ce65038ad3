"""Patches PyTorch, for the rest of the process, so that a whole script is recorded."""

import contextlib
import copy
import functools
import threading
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from .._torch.functions import tensors_in
from .._torch.graph import Role, Statement, map_leaves
from .._torch.recorder import MustOpen
from .._torch.tracer import Tracer
from .._torch.weightless import meta_like, uncompiled
from .control import Control
from .functions import ScriptFunctions
from .host import Host
from .layers import COLLECTIONS, has_borrowed_weights, is_lazy
from .precision import AutocastShapes
from .recorder import ScriptRecorder
from .training import Training


def patch(owner: Any, name: str, replacement: Callable[..., Any]) -> None:
    """The replacement is passed the original first."""
    original = getattr(owner, name)

    @functools.wraps(original)
    def patched(*args: Any, **kwargs: Any) -> Any:
        return replacement(original, *args, **kwargs)

    is_static = isinstance(vars(owner).get(name), staticmethod)
    setattr(owner, name, staticmethod(patched) if is_static else patched)


class ScriptTracer(Tracer):
    recorder: ScriptRecorder

    def __init__(self, control: Control) -> None:
        # There is no twin: the script's own modules are run.
        self.control = control
        self.recorder = control.recorder
        self.layers = self.recorder.layers
        self.tree, self.twin, self.nodes = self.layers.tree, self.recorder.twin, self.layers.nodes
        self.shapes = AutocastShapes(self.recorder)
        self.dtype = None
        self.host = Host(self.recorder)
        self.training = Training(self.host)
        self.mode = ScriptFunctions(self.shapes, self.host, self.training, control)
        self.thread = threading.get_ident()
        self.checkpointing, self.checkpointed = [], []
        self.is_switching = False
        self.layers.on_adoption = self.recorder.forget
        self.training.before_backward = control.check_unchunked
        self.installed = contextlib.ExitStack()

    def install(self) -> None:
        training, optimizer = self.training, torch.optim.Optimizer
        self.installed.enter_context(self.patches())
        for owner, name, replacement in (
            (nn.Module, "__init__", self.register),
            (nn.Module, "__setstate__", self.register),
            (nn.Module, "_apply", self.unrecorded),
            (nn.Module, "apply", self.unrecorded),
            (nn.Module, "load_state_dict", self.unrecorded),
            (nn.Module, "to", self.convert),
            (nn.Module, "train", self.switch_mode),
            (nn.Module, "zero_grad", training.zero_module),
            (nn.RNNBase, "flatten_parameters", lambda *_: None),
            (optimizer, "__init__", training.made),
            (optimizer, "profile_hook_step", training.stepping),
            (optimizer, "zero_grad", training.zero_optimizer),
            (optimizer, "load_state_dict", lambda *_: None),
            (type(torch.autograd.Variable), "__call__", self.make_variable),
        ):
            patch(owner, name, replacement)
        for name in ("clip_grad_norm_", "clip_grad_value_"):
            patch(nn.utils.clip_grad, name, training.clip)
            setattr(nn.utils, name, getattr(nn.utils.clip_grad, name))
        self.installed.enter_context(self.mode)

    def register(self, original: Any, module: Any, *args: Any, **kwargs: Any) -> None:
        original(module, *args, **kwargs)
        self.layers.alive[id(module)] = module
        self.host.add_constructors(type(module))

    def unrecorded(self, original: Any, *args: Any, **kwargs: Any) -> Any:
        with self.host.building():
            return original(*args, **kwargs)

    def convert(self, original: Any, module: Any, *args: Any, **kwargs: Any) -> Any:
        args = tuple("cuda" if type(each) is int else each for each in args)
        return original(module, *args, **kwargs) if args or kwargs else module

    @staticmethod
    def make_variable(_: Any, __: Any, data: Any, requires_grad: bool = False, **___: Any) -> Any:
        return data.detach().requires_grad_() if requires_grad else data.detach()

    def switch_mode(self, original: Any, module: Any, mode: bool = True) -> Any:
        if self.is_switching or not self.recorder.is_at_step:
            return original(module, mode)
        self.is_switching = True
        try:
            original(module, mode)
        finally:
            self.is_switching = False
        wrapper, module = module, uncompiled(module)
        with torch._C.DisableTorchFunction():
            if self.recorder.has_optimizer and self.control.running() and not is_lazy(module):
                self.layers.node_of(module)
        node = self.nodes.get(id(module))
        if node and node.role not in (*COLLECTIONS, Role.PART) and node.is_needed():
            self.recorder.add(self.layers.set_mode(node, mode))
        return wrapper

    def call_module(self, original: Any, module: Any, /, *args: Any, **kwargs: Any) -> Any:
        recorder = self.recorder
        if recorder.is_paused or recorder.is_fetching or uncompiled(module) is not module:
            return original(module, *args, **kwargs)
        if torch._C._are_functorch_transforms_active() or has_borrowed_weights(module):
            return original(module, *args, **kwargs)
        if id(module) not in self.nodes and self.host.is_building():
            return original(module, *args, **kwargs)
        if id(module) not in self.nodes and is_lazy(module):
            self.materialize(original, module, args, kwargs)
        try:
            with torch._C.DisableTorchFunction():
                node = self.layers.node_of(module)
                if node and recorder.frame is recorder.root:
                    recorder.describe(tensors_in([args, kwargs]))
                if node and recorder.is_at_step:
                    recorder.name_variables()
                    changes: list[Statement] = [*self.layers.mode_changes(node)]
                    for each in (*changes, *self.layers.freezing_changes(self.layers.root)):
                        recorder.add(each)
            return super().call_module(original, module, *args, **kwargs)
        except MustOpen as needed:
            self.control.open_layer(needed.path)

    def materialize(self, original: Any, module: Any, args: Any, kwargs: Any) -> None:
        """Lazy layers learn their sizes from a call that is not recorded."""
        with torch._C.DisableTorchFunction():
            args, kwargs = map_leaves(
                lambda each: meta_like(each) if isinstance(each, torch.Tensor) else each,
                (args, kwargs),
            )
        with self.host.building(), torch.no_grad():
            original(module, *args, **copy.copy(kwargs))
