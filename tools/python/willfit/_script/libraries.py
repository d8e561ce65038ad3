"""Trainers, whose loops are not the user's, and libraries that write files in compiled code."""

import functools
import importlib.machinery
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

from .files import Overlay
from .instrument import compile_instrumented
from .loops import Loop
from .places import is_users
from .tracer import ScriptTracer, patch

# More micro-batches than this in a step take no more memory.
MOST_ACCUMULATED = 2


def refuse_upload(*_: Any, **__: Any) -> None:
    raise PermissionError("nothing is uploaded while tracing, since the weights are fake")


def ignore(*_: Any, **__: Any) -> None:
    pass


class Libraries:
    def __init__(self, tracer: ScriptTracer, overlay: Overlay) -> None:
        self.tracer = tracer
        self.control = tracer.control
        self.overlay = overlay
        self.adapters: dict[str, Callable[[Any], None]] = {
            "pytorch_lightning": self.lightning,
            "lightning.pytorch": self.lightning,
            "transformers.trainer": self.trainer,
            "transformers.modeling_utils": self.pretrained,
            "huggingface_hub.hf_api": lambda m: patch(m.HfApi, "create_commit", refuse_upload),
            "accelerate.accelerator": lambda m: patch(m.Accelerator, "__init__", self.accelerator),
            "safetensors.torch": self.safetensors,
            "sqlite3": lambda m: patch(m, "connect", self.database),
            "h5py": lambda m: patch(m.File, "__init__", self.hdf5),
            "cv2": lambda m: patch(m, "imwrite", overlay.writing),
            "pyarrow": lambda m: patch(m, "memory_map", overlay.reading),
        }

    def install(self) -> None:
        loader = importlib.machinery.SourceFileLoader
        patch(loader, "get_code", self.get_code)
        patch(loader, "exec_module", self.exec_module)
        for name in self.adapters.keys() & sys.modules.keys():
            self.adapters.pop(name)(sys.modules[name])

    def get_code(self, original: Any, loader: Any, name: str) -> Any:
        if not is_users(loader.path):
            return original(loader, name)
        return compile_instrumented(loader.get_data(loader.path), loader.path, self.control.sites)

    def exec_module(self, original: Any, loader: Any, module: ModuleType) -> None:
        original(loader, module)
        if adapt := self.adapters.pop(module.__name__, None):
            adapt(module)

    def database(self, original: Any, database: Any, *args: Any, **kwargs: Any) -> Any:
        is_path = not str(database).startswith((":memory:", "file:")) and database != ""
        path = self.overlay.for_writing(database, True) if is_path else database
        return original(path, *args, **kwargs)

    def hdf5(self, original: Any, file: Any, name: Any, mode: str = "r", **kwargs: Any) -> None:
        overlay = self.overlay
        path = overlay.for_reading(name) if mode == "r" else overlay.for_writing(name, mode != "w")
        original(file, path, mode, **kwargs)

    def safetensors(self, module: Any) -> None:
        module.save_file.__code__ = ignore.__code__  # other modules hold it by now
        patch(module, "load_file", lambda original, filename, *_, **__: original(filename))

    def pretrained(self, module: Any) -> None:
        model = module.PreTrainedModel
        patch(model, "save_pretrained", ignore)
        patch(module, "caching_allocator_warmup", ignore)
        load = model.from_pretrained.__func__
        model.from_pretrained = classmethod(functools.partial(self.tracer.unrecorded, load))

    def accelerator(self, original: Any, accelerator: Any, *args: Any, **kwargs: Any) -> None:
        original(accelerator, *args, **kwargs)
        if accelerator.gradient_accumulation_steps > MOST_ACCUMULATED:
            accelerator.gradient_accumulation_steps = MOST_ACCUMULATED

    def training_loop(self) -> Any:
        return self.control.watching(Loop(self.tracer.recorder.places.here(), is_users=False))

    def trainer(self, module: Any) -> None:
        control = self.control

        def train(original: Any, trainer: Any, *args: Any, **kwargs: Any) -> Any:
            options = trainer.args
            options.load_best_model_at_end = options.push_to_hub = False
            accumulated = min(options.gradient_accumulation_steps, MOST_ACCUMULATED)
            options.gradient_accumulation_steps = accumulated
            trainer._save_checkpoint = ignore

            def on_step_end(_: Any, __: Any, state: Any, flow: Any, **___: Any) -> None:
                if not control.again() or state.global_step >= state.max_steps:
                    flow.should_training_stop = True
                    flow.should_evaluate = options.eval_strategy != "no"

            methods = {"on_step_end": on_step_end, "on_train_begin": begin}
            trainer.add_callback(type("Steady", (module.TrainerCallback,), methods))
            with self.training_loop():
                return original(trainer, *args, **kwargs)

        def begin(*_: Any, **__: Any) -> None:
            control.again()

        patch(module.Trainer, "train", train)

    def lightning(self, module: Any) -> None:
        control = self.control

        def fit(original: Any, trainer: Any, *args: Any, **kwargs: Any) -> Any:
            accumulated = min(trainer.accumulate_grad_batches, MOST_ACCUMULATED)
            trainer.accumulate_grad_batches = accumulated
            trainer.fit_loop.min_epochs = trainer.fit_loop.epoch_loop.min_steps = None
            trainer.check_val_every_n_epoch = 1

            def on_train_batch_end(*_: Any, **__: Any) -> None:
                trainer.should_stop |= not control.again()

            methods = {
                "on_train_start": lambda *_: control.again(),
                "on_train_batch_end": on_train_batch_end,
            }
            trainer.callbacks.append(type("Steady", (module.Callback,), methods)())
            with self.training_loop():
                return original(trainer, *args, **kwargs)

        patch(module.Trainer, "fit", fit)
