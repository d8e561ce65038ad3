"""The ways in which a model of text is called: plainly, with labels, and by `generate`."""

import contextlib
import inspect
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any
from unittest import mock

import torch
import transformers
from transformers import masking_utils
from transformers.generation.utils import ALL_CACHE_NAMES

from .._torch.branches import Branches
from .._torch.execution import Shapes
from .._torch.graph import Value
from .._torch.inputs import Example
from .._torch.leftovers import Leftovers, count_uses, recast_weight, sink
from .._torch.routing import Routing
from .._torch.session import Session
from .._torch.tracer import Trace, Tracer
from .._torch.tree import Tree
from .caches import Caches, State

# Each call is traced dozens of times.
MOST_STATEMENTS = 200_000


@dataclass(frozen=True)
class Mode:
    name: str
    # What tells its calls from those of the later modes.
    condition: str
    length: str = "seq"


GPU_DECODING = Mode("generation", "past > 0 and torch.empty(0).is_cuda", "past")
DECODING = Mode("generation", "past > 0", "past")
PREFILL = Mode("generation", "generating")
INFERENCE = Mode("inference", "True")
TRAINING = Mode("training", "True")
MODES = (GPU_DECODING, DECODING, PREFILL, INFERENCE, TRAINING)


@dataclass
class Subject:
    """What all the traces of one model share."""

    tree: Tree
    example: Example
    shapes: Shapes
    # The stored dtype, unless that is f32.
    dtype: Any


def takes(model: Any, name: str) -> bool:
    return name in inspect.signature(model.forward).parameters


def targets_for(model: Any, tokens: Any) -> dict[str, Any]:
    name, config = type(model).__name__, model.config
    if takes(model, "start_positions"):
        answer = torch.zeros(tokens.shape[0], dtype=torch.long)
        return {"start_positions": answer, "end_positions": answer}
    if not takes(model, "labels"):
        return {}
    if not name.endswith("ForSequenceClassification"):
        return {"labels": tokens}
    if config.num_labels > 1 and config.problem_type in (None, "single_label_classification"):
        return {"labels": torch.zeros(tokens.shape[0], dtype=torch.long)}
    return {"labels": torch.zeros(tokens.shape[0], config.num_labels)}


def without_padding(original: Any, _: Any, *args: Any, **kwargs: Any) -> Any:
    return original(None, *args, **kwargs)


def gathering_weights(original: Any, interface: Any, name: str, default: Any) -> Any:
    """On a GPU, `generate` decodes with a copy of an expert's weights for each token's choice."""
    return original(interface, "batched_mm" if name == "grouped_mm" else name, default)


class PlainCall(Tracer):
    folds_all_loops = True

    def __init__(self, subject: Subject, is_training: bool, dtype: Any, branches: Branches) -> None:
        super().__init__(subject.tree, subject.shapes, is_training, dtype, branches)
        self.subject = subject

    def replacements(self) -> list[tuple[Any, str, Callable[..., Any]]]:
        # A mask with no padding changes no answer of this function, but adds branches to it.
        name = "_ignore_causal_mask_sdpa"
        return [(masking_utils, name, without_padding)] if hasattr(masking_utils, name) else []

    @contextlib.contextmanager
    def patches(self) -> Iterator[None]:
        sources = {type(node.module).__module__ for node in self.tree.nodes.values()}
        self.recorder.most_statements = MOST_STATEMENTS
        self.mode.compares_counts = True
        self.mode.routing = Routing(self.recorder, self.mode)
        with super().patches(), contextlib.ExitStack() as stack:
            for source in sources & sys.modules.keys():
                if not source.startswith("torch."):
                    scope = vars(sys.modules[source])
                    # It does nothing outside autocast, which a scenario may turn on.
                    if "maybe_autocast" in scope:
                        stack.enter_context(
                            mock.patch.object(sys.modules[source], "maybe_autocast", torch.autocast)
                        )
            for owner, name, replacement in self.replacements():
                diverted = self.divert(getattr(owner, name), replacement)
                stack.enter_context(mock.patch.object(owner, name, diverted))
            yield

    def call_root(self, args: Any, kwargs: Any) -> Any:
        model, tokens = self.twin.module, kwargs["input_ids"]
        given = targets_for(model, tokens) if model.training else {}
        has_decoder = model.config.is_encoder_decoder and takes(model, "decoder_input_ids")
        if has_decoder and given.get("labels") is not tokens:
            given["decoder_input_ids"] = tokens
        if takes(model, "use_cache"):
            given["use_cache"] = False
        return model(input_ids=tokens, **given)

    def leave(self, alive: list[Value], stored: list[Value]) -> Leftovers:
        return super().leave(alive, [each for each in stored if not recast_weight(each)])


class GenerationCall(PlainCall):
    """The call on the prompt; or, if `past` is among the sizes, on a token after that many."""

    def __init__(self, subject: Subject, on_gpu: bool, dtype: Any, branches: Branches) -> None:
        super().__init__(subject, False, dtype, branches)
        self.on_gpu = on_gpu
        model = self.twin.module
        self.carried: dict[str, Any] = {}
        if model._supports_default_dynamic_cache():
            name = "cache_params" if takes(model, "cache_params") else "past_key_values"
            config = model.config.get_text_config(decoder=True)
            self.carried[name] = transformers.DynamicCache(config=config)
        self.first_cache = next(iter(self.carried.values()), None)
        self.states: list[State] = []
        # The tensor that has taken each of these weights' places.
        self.recast: dict[Value, Any] = {}

    def run(self, example: Example, sizes: dict[str, int]) -> Trace:
        prompt = sizes.get("past") or sizes["seq"]
        self.caches = Caches(self.recorder, prompt, 0, self.first_cache)
        trace = super().run(example, {"batch": sizes["batch"], "seq": prompt})
        if "past" not in sizes:
            return trace
        self.start_again()
        for weight in self.tree.weights.values():
            if weight.value in self.recast:
                self.recorder.weights[id(self.recast[weight.value])] = weight
        self.caches = Caches(self.recorder, 1, prompt, self.first_cache)
        return super().run(example, {"batch": sizes["batch"], "seq": 1})

    def replacements(self) -> list[tuple[Any, str, Callable[..., Any]]]:
        patches = [*super().replacements(), *self.caches.patches()]
        if self.on_gpu and self.caches.past:
            from transformers.integrations.moe import ExpertsInterface

            patches.append((ExpertsInterface, "get_interface", gathering_weights))
        return patches

    def begin_call(self) -> None:
        self.caches.load(self.states)

    def arguments(self, tokens: Any) -> dict[str, Any]:
        model, past = self.twin.module, self.caches.past
        given = self.carried | {"use_cache": True}
        if takes(model, "logits_to_keep"):
            given["logits_to_keep"] = 1
        length = self.recorder.symbol("past", past) + 1 if past else tokens.shape[1]
        mask = torch.ones(tokens.shape[0], length, dtype=torch.long)
        if past:
            tokens = torch.empty_like(mask)
        if takes(model, "attention_mask"):
            given["attention_mask"] = mask
        if takes(model, "position_ids"):
            positions = mask.cumsum(-1) - 1
            given["position_ids"] = positions
        return dict(
            model.prepare_inputs_for_generation(
                tokens,
                next_sequence_length=1 if past else None,
                is_first_iteration=not past,
                **given,
            )
        )

    def call_root(self, args: Any, kwargs: Any) -> Any:
        model = self.twin.module
        self.begin_call()
        outputs = model(**self.arguments(kwargs["input_ids"]), return_dict=True)
        for name in ALL_CACHE_NAMES:
            if outputs.get(name) is not None:
                self.carried = {name: outputs[name]}
                break
        if not self.caches.members and all(outputs.get(name) is None for name in ALL_CACHE_NAMES):
            self.tree.root.cache("nothing")  # generation wants one, though this may keep nothing
        if not self.caches.past and not takes(model, "logits_to_keep"):
            # Something must need all the logits, or willfit would count the last ones alone.
            outputs.logits.sum(1)
        return outputs.logits

    def leave(self, alive: list[Value], stored: list[Value]) -> Leftovers:
        root = self.recorder.root
        uses = count_uses(root)
        for each in stored:
            if weight := recast_weight(each):
                self.recast[weight] = self.survivors[each]
                sink(each, uses)
        stored = [each for each in stored if not recast_weight(each)]
        if self.caches.past:
            self.caches.check(root, stored)
        else:
            survivors = {each: self.survivors[each] for each in stored}
            self.states = self.caches.keep(root, survivors, self.carried)
        self.survivors = {}
        return Leftovers(root, [], [])


class CallSession(Session):
    def __init__(self, subject: Subject, mode: Mode) -> None:
        super().__init__(subject.tree, subject.example, subject.shapes, mode is TRAINING)
        self.subject = subject
        self.mode = mode

    def make_tracer(self, dtype: Any, branches: Branches) -> Tracer:
        dtype = dtype or self.subject.dtype
        if self.mode.name == "generation":
            return GenerationCall(self.subject, self.mode is GPU_DECODING, dtype, branches)
        return PlainCall(self.subject, self.is_training, dtype, branches)
