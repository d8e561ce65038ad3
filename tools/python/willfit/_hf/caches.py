"""What generation keeps from one call to the next, as the language's `cache`.

Keys and values, which grow, are met where transformers' cache layers take them in. Any other
tensor that outlives the prompt's call is a state, and must keep its shape from then on.
"""

import functools
from collections import Counter
from collections.abc import Callable
from typing import Any

import torch
from transformers import cache_utils

from .._errors import TraceError
from .._torch.graph import Form, Frame, Kind, Node, Statement, Value, leaves
from .._torch.leftovers import anchor_for, count_uses, insert_after, method, sink, time_made
from .._torch.recorder import Recorder
from .._torch.sizes import derive, plain
from .._torch.text import unique

# A cache, and the tensor that it stands for.
State = tuple[Value, Any]


class Caches:
    """Those of one call."""

    def __init__(self, recorder: Recorder, seq: int, past: int, given: Any) -> None:
        """`given` is the cache that the model is called with, if any."""
        self.given = given
        self.recorder = recorder
        self.seq = seq
        self.past = past
        # A module may fill several of transformers' layers.
        self.members: dict[tuple[int, str], Value] = {}
        self.loaded: list[Value] = []

    def patches(self) -> list[tuple[Any, str, Callable[..., Any]]]:
        plain_layer, sliding = cache_utils.DynamicLayer, cache_utils.DynamicSlidingWindowLayer
        patches: list[tuple[Any, str, Callable[..., Any]]] = [
            *((each, "update", self.update) for each in (plain_layer, sliding)),
            *((each, "get_seq_length", self.length_of) for each in (plain_layer, sliding)),
            (sliding, "get_mask_sizes", self.window_sizes),
        ]
        if indexed := getattr(cache_utils, "DynamicIndexedLayer", None):
            patches.append((indexed, "update_indexer", self.update_indexer))
        return [(owner, name, self.if_kept(patch)) for owner, name, patch in patches]

    def if_kept(self, patch: Callable[..., Any]) -> Callable[..., Any]:
        """A model that is given a cache and makes another keeps that for one call only."""

        def chosen(original: Any, layer: Any, *args: Any, **kwargs: Any) -> Any:
            if layer in getattr(self.given, "layers", [layer]):
                return patch(layer, *args, **kwargs)
            return original(layer, *args, **kwargs)

        return chosen

    def length_of(self, layer: Any) -> Any:
        """A model may put tokens of its own before the prompt's."""
        length = getattr(layer, "cumulative_length", 0)
        if not length:
            return 0
        name, size = ("past", self.past) if self.past else ("seq", self.seq)
        symbol = self.recorder.symbol(name, size)
        return symbol if length == size else symbol + (length - size)

    def window_sizes(self, layer: Any, queries: Any) -> tuple[Any, Any]:
        length = self.length_of(layer)
        kept = derive(Form.FUNCTION, "min", min, length, layer.sliding_window - 1)
        return kept + queries, length - kept

    def member(self, layer: Any, name: str) -> Value:
        node = self.recorder.frame.node
        if (id(layer), name) not in self.members:
            taken = [each.name for each in self.members.values() if each.owner is node]
            self.members[id(layer), name] = node.cache(unique(name, taken))
        return self.members[id(layer), name]

    def append(self, layer: Any, name: str, new: Any, axis: int = -2) -> Any:
        """The layer is left a stand-in, so that the result's life is that of its other holders."""
        window = getattr(layer, "sliding_window", None)
        named = ({"window": window} if window else {}) | ({"dim": axis} if axis != -2 else {})
        with torch._C.DisableTorchFunction():
            old, shape = getattr(layer, name, None), list(new.shape)
            shape[axis] += 0 if old is None else old.shape[axis]
            whole = torch.empty(shape, dtype=new.dtype, device="meta")
            args = [self.member(layer, name), self.recorder.value_of(new)]
            self.recorder.bind(
                self.recorder.add(Statement(Form.METHOD, "append", args, named)), whole
            )
            shape[axis] = min(shape[axis], plain(window) - 1) if window else shape[axis]
            setattr(layer, name, torch.empty(shape, dtype=new.dtype, device="meta"))
        return whole

    def read(self, cache: Value, tensor: Any) -> Any:
        with torch._C.DisableTorchFunction():
            self.recorder.bind(
                self.recorder.add(Statement(Form.ATTRIBUTE, "contents", [cache])), tensor
            )
        return tensor

    def update(self, layer: Any, keys: Any, values: Any, *_: Any, **__: Any) -> Any:
        layer.is_initialized = True
        with torch._C.DisableTorchFunction():
            layer.cumulative_length = getattr(layer, "cumulative_length", 0) + keys.shape[-2]
        # With a window, the old keys stay until the values have grown too.
        held = [
            self.read(self.member(layer, name), getattr(layer, name))
            for name in ("keys", "values")
            if layer.is_sliding and self.past
        ]
        grown = self.append(layer, "keys", keys), self.append(layer, "values", values)
        del held
        return grown

    def update_indexer(self, layer: Any, keys: Any) -> Any:
        layer.is_indexer_initialized = True
        return self.append(layer, "indexer_keys", keys, 1)

    def load(self, states: list[State]) -> None:
        """Reads the states of the module whose call begins, and takes them off the list."""
        node = self.recorder.frame.node
        for cache, tensor in states:
            if cache.owner is node:
                self.loaded.append(self.recorder.value_of(self.read(cache, tensor)))
        states[:] = [each for each in states if each[0].owner is not node]

    def keep(self, root: Frame, survivors: dict[Value, Any], carried: Any) -> list[State]:
        """After the prompt: stores each survivor in the deepest call that can, and gives them.

        Those that are bare in `carried` will be arguments of the root.
        """
        uses, states = count_uses(root), []
        arguments = set(map(id, leaves(carried)))
        uses.update(value for value, tensor in survivors.items() if id(tensor) in arguments)
        counts: Counter[Node] = Counter()
        for outermost in sorted(survivors, key=time_made):
            value = sink(outermost, uses)
            frame, maker = value.frame, value.maker
            if not frame or not maker:
                continue
            if maker.form is Form.INDEX:
                raise TraceError("it keeps a view of a larger tensor from one token to the next")
            counts[frame.node] += 1
            number = counts[frame.node]
            cache = frame.node.cache("state" if number == 1 else f"state_{number}")
            states.append((cache, survivors[outermost]))
            if (anchor := anchor_for(frame, maker)) is not maker:
                insert_after(frame.statements, anchor, method("store", [cache, value], anchor))
                continue
            # The cache keeps a copy, which takes the tensor's place.
            made = Value(
                Kind.TENSOR, frame, value.name, maker, seen=value.seen, origin=value.origin
            )
            made.death = maker.time
            maker.results = replaced(maker.results, value, made)
            beside = functools.partial(Statement, time=maker.time, context=maker.context)
            insert_after(
                frame.statements, maker, beside(Form.ATTRIBUTE, "contents", [cache], {}, value)
            )
            insert_after(frame.statements, maker, method("store", [cache, made], maker))
        return states

    def check(self, root: Frame, survivors: list[Value]) -> None:
        """After a later token: each survivor must have taken the place of a state."""
        uses = count_uses(root)
        room = Counter((each.seen.shape, each.seen.dtype) for each in self.loaded)
        for outermost in survivors:
            value = sink(outermost, uses)
            room[value.seen.shape, value.seen.dtype] -= 1
        if min(room.values(), default=0) < 0:
            raise TraceError("it has a cache of its own, which changes its shape at each token")


def replaced(results: Any, old: Value, new: Value) -> Any:
    if isinstance(results, (list, tuple)):
        return [replaced(each, old, new) for each in results]
    return new if results is old else results
