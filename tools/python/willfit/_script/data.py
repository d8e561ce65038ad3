"""Data loaders and checkpoints."""

import contextlib
import itertools
import os
import zipfile
from typing import Any

import torch
from torch import nn
from torch.utils.data import DataLoader, IterableDataset
from torch.utils.data.dataloader import _SingleProcessDataLoaderIter

from .._torch.functions import tensors_in
from .._torch.weightless import meta_like
from .files import Overlay
from .host import is_cuda
from .layers import tensors_of
from .loops import FEWEST_TRIPS, SMALLEST_GROWTH
from .recorder import bytes_of
from .samples import Samples
from .tracer import ScriptTracer, patch

# A loader that trains in a library's loop, which nothing else ends, gives no more than this.
MOST_BATCHES = 256
# A file with more tensors than this holds weights, and is written as one block.
MOST_SEPARATE_TENSORS = 4


class Batches(_SingleProcessDataLoaderIter):  # type: ignore[misc]
    """Loads in this process, and fills up a short batch, whose size would follow no formula."""

    def __init__(self, loader: Any, tracer: ScriptTracer, samples: Samples) -> None:
        settings = loader.num_workers, loader.timeout, loader.pin_memory
        loader.num_workers, loader.timeout, loader.pin_memory = 0, 0, False
        super().__init__(loader)
        loader.num_workers, loader.timeout, loader.pin_memory = settings
        self.tracer = tracer
        self.recorder = tracer.recorder
        size = getattr(loader.batch_sampler, "batch_size", None)
        self.is_fixed = size is not None and not isinstance(loader.dataset, IterableDataset)
        self.is_symbolic = self.is_fixed and size == tracer.control.sizes.get("batch")
        self.size = size if self.is_symbolic else None
        self.is_users = False
        if self.is_fixed:
            dataset, collate = loader.dataset, loader.collate_fn
            self._dataset_fetcher.collate_fn = lambda given: collate(
                samples.worst(dataset, given) if isinstance(given, list) else given
            )
        self.begin()

    def begin(self) -> None:
        self.backwards, self.calls = self.recorder.backwards, self.recorder.layer_calls
        self.evaluated = 0
        self.held: list[int] = []

    def _reset(self, *args: Any, **kwargs: Any) -> None:
        super()._reset(*args, **kwargs)
        self.begin()

    def _next_index(self) -> Any:
        is_short = self.is_symbolic and 0 < self._num_yielded < FEWEST_TRIPS
        if is_short and self.is_users and self._num_yielded % len(self) == 0:
            self._sampler_iter = iter(self._index_sampler)  # so that each size has as many trips
        indices = super()._next_index()
        if not self.is_fixed or not isinstance(indices, list):
            return indices
        self.size = self.size or len(indices)
        return list(itertools.islice(itertools.cycle(indices), max(self.size, len(indices))))

    def has_given_enough(self) -> bool:
        """For a loop that is not the user's."""
        recorder = self.recorder
        if recorder.backwards > self.backwards:
            return bool(self._num_yielded >= MOST_BATCHES)
        self.evaluated += recorder.layer_calls > self.calls
        self.calls = recorder.layer_calls
        self.held.append(sum(map(bytes_of, list(recorder.values.values()))))
        if self.evaluated <= FEWEST_TRIPS:
            return False
        if self.held[-1] - self.held[-2] >= SMALLEST_GROWTH:
            place = recorder.places.here()
            recorder.doubt(f"each batch at {place} keeps more memory, and not all are counted")
        return True

    def _next_data(self) -> Any:
        control, host = self.tracer.control, self.tracer.host
        running = control.innermost()
        self.is_users = bool(
            running
            and running.loop.is_users
            and running.effects == self.recorder.effects
            and len(running.loop.starts) == self._num_yielded
        )
        if running and self.is_users:
            running.loop.is_over_data = True
            with contextlib.suppress(TypeError):
                running.loop.length = max(len(self), FEWEST_TRIPS * self.is_symbolic)
        elif self.has_given_enough():
            control.has_cut = True
            raise StopIteration
        was_fetching, self.recorder.is_fetching = self.recorder.is_fetching, True
        try:
            batch = super()._next_data()
        finally:
            self.recorder.is_fetching = was_fetching
        with torch._C.DisableTorchFunction():
            for each in tensors_in(batch):
                host.count(each, [])
        return batch


class Checkpoints:
    def __init__(self, tracer: ScriptTracer, overlay: Overlay) -> None:
        self.tracer = tracer
        self.overlay = overlay

    def save(self, original: Any, obj: Any, f: Any, *args: Any, **kwargs: Any) -> None:
        with torch._C.DisableTorchFunction():
            original(obj, self.overlay.for_writing(f), *args, **kwargs)

    def load(self, original: Any, f: Any, map_location: Any = None, *args: Any, **kw: Any) -> Any:
        recorder, path = self.tracer.recorder, self.overlay.for_reading(f)
        is_ours = path is not f or str(getattr(f, "name", "")).startswith(self.overlay.folder)
        origins = ["cuda"] * (is_ours and recorder.uses_cuda)

        def stay(storage: Any, location: str) -> Any:
            origins.append(location)
            return storage

        if is_ours:
            kw["weights_only"] = False
        elif isinstance(path, (str, os.PathLike)) and zipfile.is_zipfile(path):
            kw["mmap"] = True
        with torch._C.DisableTorchFunction():
            loaded = original(path, stay, *args, **kw)
            is_module = isinstance(loaded, nn.Module)
            tensors = tensors_of(loaded) if is_module else tensors_in(loaded)
            if any(map(is_cuda, origins if map_location is None else [map_location])):
                recorder.uses_cuda = True
                self.upload(tensors, is_module)
            elif not is_module:
                for each in tensors:
                    self.tracer.host.count(each, [])
        return loaded

    def upload(self, tensors: list[Any], is_module: bool) -> None:
        recorder = self.tracer.recorder
        if len(tensors) <= MOST_SEPARATE_TENSORS and not is_module:
            for each in tensors:
                recorder.upload(each, each)
            return
        size = sum(each.nbytes for each in tensors)
        block = meta_like(torch.empty(size, dtype=torch.uint8, device="meta"))
        recorder.upload(block, block)
        if not is_module:  # whose weights are counted as a layer's
            max(tensors, key=lambda each: each.nbytes).loaded_with = block


def install(tracer: ScriptTracer, overlay: Overlay) -> None:
    checkpoints, samples = Checkpoints(tracer, overlay), Samples(tracer.recorder)
    patch(DataLoader, "_get_iterator", lambda _, loader: Batches(loader, tracer, samples))
    patch(torch, "save", checkpoints.save)
    patch(torch, "load", checkpoints.load)
