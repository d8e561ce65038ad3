"""Runs a custom `train_step` on symbolic tensors, with a tape and optimizers that take notes."""

import contextlib
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any
from unittest import mock

from ._keras_tensorflow import symbolic_call

OPTIMIZERS = {"Nadam": "NAdam"} | {
    name: name
    for name in ("SGD", "Adam", "AdamW", "Adamax", "RMSprop", "Adagrad", "Adadelta", "Adafactor")
}


def overrides(model: Any, method: str) -> bool:
    return not getattr(type(model), method).__module__.startswith("keras.")


@dataclass
class Effect:
    """`entry` is as lib/Import/Keras/TrainStep.h has it, but for the owners of the `variables`."""

    entry: dict[str, Any]
    variables: list[Any] = field(default_factory=list)


class Gradient:
    """Of a variable. Anything but handing it to an optimizer fails, and so ends the trace."""

    def __init__(self, variable: Any) -> None:
        self.variable = variable


class TrainStep:
    """Stands for the model's `call`: it gives the tensors that its effects refer to."""

    def __init__(self, keras: Any, model: Any) -> None:
        self.keras = keras
        self.model = model
        self.effects: list[Effect] = []
        self.tensors: list[Any] = []

    def __call__(self, data: Any) -> list[Any]:
        self.effects, self.tensors = [], []
        if self.keras.backend.backend() != "tensorflow":
            raise ValueError("it is not written for TensorFlow")
        with self.taking_notes():
            self.model.train_step(tuple(data) if isinstance(data, list) else data)
        if not any("optimizer" in each.entry for each in self.effects):
            raise ValueError("it applies no gradient")
        return self.tensors

    @contextlib.contextmanager
    def taking_notes(self) -> Iterator[None]:
        keras, model = self.keras, self.model
        tape = mock.Mock(spec=[], watch=self.watch, gradient=self.gradient)
        patches: list[tuple[Any, str, Any]] = [
            (
                sys.modules["tensorflow"],
                "GradientTape",
                lambda *_, **__: contextlib.nullcontext(tape),
            ),
            (
                keras.losses.Loss,
                "__call__",
                lambda each, y_true, y_pred, *_, **__: self.reduced(each.call(y_true, y_pred)),
            ),
            (model, "compute_metrics", lambda *_, **__: {}),
        ]
        for method in ("apply", "apply_gradients"):
            patches.append((keras.Optimizer, method, self.applier(method)))
        for metric in model.metrics:
            patches.append((metric, "update_state", lambda *_, **__: None))
            patches.append((metric, "result", lambda: 0.0))
        if not overrides(model, "compute_loss"):
            patches.append((model, "compute_loss", self.compiled_loss))
        with contextlib.ExitStack() as stack:
            for owner, name, replacement in patches:
                # Keras tracks what is assigned to a layer or a metric.
                is_tracked = isinstance(owner, (keras.Layer, keras.Metric))
                stack.enter_context(
                    mock.patch.dict(vars(owner), {name: replacement})
                    if is_tracked
                    else mock.patch.object(owner, name, replacement)
                )
            yield

    def reduced(self, losses: Any) -> Any:
        return self.keras.ops.mean(losses)

    def compiled_loss(
        self, x: Any = None, y: Any = None, y_pred: Any = None, *_: Any, **__: Any
    ) -> Any:
        flatten = self.keras.tree.flatten
        losses, outputs = flatten(self.model.loss), flatten(y_pred)
        losses *= len(outputs) if len(losses) == 1 else 1
        first, *rest = (
            self.reduced(self.keras.losses.get(loss)(wanted, output))
            for loss, wanted, output in zip(losses, flatten(y), outputs, strict=True)
        )
        return sum(rest, first)

    def number(self, tensor: Any) -> int:
        self.tensors.append(tensor)
        return len(self.tensors) - 1

    def watch(self, tensors: Any) -> None:
        for each in self.keras.tree.flatten(tensors):
            if isinstance(each, self.keras.KerasTensor):
                self.effects.append(Effect({"watch": self.number(each)}))

    def gradient(self, target: Any, sources: Any) -> Any:
        keras = self.keras
        flat = keras.tree.flatten(sources)
        if flat and all(isinstance(each, keras.Variable) for each in flat):
            self.effects.append(Effect({"loss": self.number(target)}, flat))
            return keras.tree.map_structure(Gradient, sources)
        return keras.tree.map_structure(
            lambda each: symbolic_call(
                keras, "TapeGradient", keras.KerasTensor(each.shape, each.dtype), target, each
            ),
            sources,
        )

    def applier(self, method: str) -> Any:
        def apply(optimizer: Any, given: Any, *_: Any, **__: Any) -> None:
            gradients = given if method == "apply" else [gradient for gradient, _ in given]
            optimizer = getattr(optimizer, "inner_optimizer", optimizer)
            name = type(optimizer).__name__
            if name not in OPTIMIZERS:
                raise ValueError(f"the optimizer `{name}` is unknown")
            options = {
                key: value
                for key in ("momentum", "amsgrad", "centered")
                if (value := getattr(optimizer, key, None))
            }
            entry = {"optimizer": OPTIMIZERS[name], "options": options}
            self.effects.append(Effect(entry, [each.variable for each in gradients]))

        return apply
