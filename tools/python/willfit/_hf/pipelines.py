"""From the configs of a diffusers pipeline to a model file that holds at any size of image."""

from collections.abc import Iterator
from typing import Any

import diffusers
import torch
import transformers
from diffusers.models.upsampling import Upsample2D

from .._errors import TraceError
from .._torch.branches import Branches
from .._torch.execution import Shapes
from .._torch.generalize import Generalizer
from .._torch.graph import Form, Frame, Kind, Statement, Value, walk
from .._torch.inputs import Example
from .._torch.leftovers import count_uses, withdraw
from .._torch.members import Members
from .._torch.recorder import MustOpen
from .._torch.scopes import close
from .._torch.session import Session, explain
from .._torch.source import TRACED_BATCH
from .._torch.text import quoted
from .._torch.tracer import Trace, Tracer
from .._torch.tree import Tree
from .._torch.writer import Writer
from .building import Config, build, keep_in_f32_lines, traced_with
from .dtypes import in_each_dtype
from .pipeline_steps import PIPELINES, Pipeline

SIDES = ("height", "width")
BEYOND_TRACE = "the images are so many or so large that diffusers takes a way that was not traced"
NOTE = (
    "Out of training, the pipeline makes a batch of images, with all its models on the GPU and no "
    "tiling. Training is of the denoiser, with the images and prompts encoded in each step."
)
UNCOUNTED_PARTS = {"safety_checker": "safety checker", "image_encoder": "image encoder"}


class PipelineCall(Tracer):
    def run(self, example: Example, sizes: dict[str, int]) -> Trace:
        self.sizes = sizes
        return super().run(example, sizes)

    def call_root(self, args: Any, kwargs: Any) -> Any:
        sides = (self.recorder.symbol(name, self.sizes[name]) for name in SIDES)
        return self.twin.module(*args, *sides)


class PipelineSession(Session):
    dtype: Any = None

    def make_tracer(self, dtype: Any, branches: Branches) -> Tracer:
        return PipelineCall(self.tree, self.shapes, self.is_training, dtype or self.dtype, branches)


def is_harmless(frame: Frame, guard: Statement) -> bool:
    """Unless its halvings were exact, a UNet tells its upsamplers their sizes, at no cost."""
    if isinstance(frame.node.module, Upsample2D):  # which compares the two sides' scales
        return all(isinstance(each, Value) for each in guard.args)
    return isinstance(frame.node.module, diffusers.UNet2DConditionModel)


def drop_unread_states(root: Frame) -> None:
    """A text encoder gives the states of all its layers, of which a pipeline reads one."""
    uses = count_uses(root)
    for call in root.statements:
        if not call.callee or not call.callee.node.key.startswith("text_encoder"):
            continue
        for value in list(call.results):
            if value.kind is Kind.TENSOR and value.death is not None and not uses[value]:
                withdraw(value)


class ImageGeneralizer(Generalizer):
    """A side is sampled in steps that keep its remainders."""

    def __init__(self, trace: Trace, sizes: dict[str, int], session: Session, step: int) -> None:
        super().__init__(trace.root, sizes, session.retrace)
        self.step = step
        self.harmless = {each for frame, each in walk(trace.root) if is_harmless(frame, each)}

    def is_negligible(self, guard: Statement) -> bool:
        return guard in self.harmless or self.only_excludes_one(guard)

    def sample(self, name: str, size: int) -> None:
        step = 1 if name == "batch" else self.step
        for other in (size + step, size + 2 * step):
            comparison = self.compare_at(name, other)
            if not comparison or not comparison.is_alike:
                raise TraceError(
                    f"its operators change with `{name}` in a way that is not followed"
                )
            self.samples[name][other] = comparison
            if not comparison.wrong:
                return


def build_part(name: str, index: Config, config: Config) -> Any:
    library, class_name = index[name]
    if library == "transformers":
        return build(config | {"architectures": [class_name]})
    found: Any = getattr(diffusers, class_name, None) if library == "diffusers" else None
    if diffusers.ModelMixin not in getattr(found, "__mro__", ()):
        version = diffusers.__version__
        raise TraceError(
            f"its `{name}` is `{library}.{class_name}`, which diffusers {version} lacks"
        )
    with torch.device("meta"):
        return found.from_config({k: v for k, v in config.items() if k != "quantization_config"})


def build_pipeline(index: Config, parts: dict[str, Config]) -> Pipeline:
    name = index["_class_name"]
    if name not in PIPELINES:
        raise TraceError(
            f"the pipeline `{name}` is none of {', '.join(f'`{each}`' for each in PIPELINES)}; "
            "each of its models can be traced with `willfit import --torch`"
        )
    for needed in PIPELINES[name].needs:
        if needed not in parts:
            raise TraceError(f"a `{name}` needs a `{needed}`, and this lists none")
    return PIPELINES[name]({each: build_part(each, index, parts[each]) for each in parts})


def remarks(pipeline: Pipeline, index: Config, parts: dict[str, Config]) -> Iterator[str]:
    if pipeline.upcasts_vae and pipeline.vae.config.force_upcast:
        yield 'keep_in_f32(["vae.encoder", "vae.decoder", "vae.*quant_conv"])'
    for name in SIDES:
        unit = pipeline.side_unit
        yield f'require {name} % {unit} == 0, "`{name}` must be a multiple of {unit}"'
    for key, part in UNCOUNTED_PARTS.items():
        if isinstance(index.get(key), list) and any(index[key]):
            yield f'if not training {{ doubt("the pipeline\'s {part} is not counted") }}'
    for name, config in parts.items():
        if config.get("quantization_config"):
            yield f'note("The quantization of `{name}` is not applied; its weights count in full.")'
    yield f"note({quoted(traced_with(diffusers, transformers))})"
    yield f"note({quoted(NOTE)})"


def write_models(pipeline: Pipeline, opened: set[str], head: list[str]) -> list[str]:
    length = pipeline.text_encoder.config.max_position_embeddings
    example = Example(pipeline, f"i64[-1, {length}]", {})
    tree, shapes = Tree(pipeline, opened), Shapes()
    step = pipeline.side_unit * 2 ** len(getattr(pipeline.denoiser, "down_blocks", ()))
    # A side that the UNet cannot halve exactly takes the way that holds for any.
    sizes = {"batch": TRACED_BATCH, "height": 2 * step + pipeline.side_unit, "width": 4 * step}

    def trace_in(dtype: Any) -> tuple[list[Trace], bool]:
        traces, branches_on_dtype = [], False
        for is_training in (False, True):
            session = PipelineSession(tree, example, shapes, is_training)
            session.dtype = dtype
            traces.append(trace := session.trace(sizes))
            found = ImageGeneralizer(trace, sizes, session, step).run()
            if found.pinned:
                raise TraceError(f"it can be traced at one size of `{min(found.pinned)}` only")
            branches_on_dtype |= found.branches_on_dtype
            close(trace)
            drop_unread_states(trace.root)
            for _, statement in walk(trace.root):
                if statement.form is Form.GUARD:
                    statement.kwargs = {"doubt": BEYOND_TRACE}
        return traces, branches_on_dtype

    by_dtype, requirements = in_each_dtype(tree, None, trace_in)
    cases = [(trace, dtype) for dtype, traces in by_dtype.items() for trace in traces]
    constants = [each for trace, _ in cases for each in trace.constants]
    writer = Writer(tree.root, Members(tree.root, constants, SIDES))
    for trace, dtype in cases:
        writer.add_trace(trace.root, dtype)
    return writer.write([f"input tokens: i64[-1, {length}]", *head, *requirements])


def pipeline_source(index: Config, parts: dict[str, Config]) -> str:
    try:
        pipeline = build_pipeline(index, parts)
    except Exception as error:
        raise TraceError(explain(error)) from None
    head = [
        line
        for name, part in pipeline.named_children()
        for line in keep_in_f32_lines(part, f"{name}.*")
    ]
    head += remarks(pipeline, index, parts)
    opened: set[str] = set()
    while True:
        try:
            models = write_models(pipeline, opened, head)
            break
        except MustOpen as needed:
            opened.add(needed.path)
    preamble = [
        f"# diffusers' {type(pipeline).__name__}, traced from its configs.",
        "# willfit: ignore-file[unused-layer]",
        *(f"dim {name} = {pipeline.default_side}" for name in SIDES),
    ]
    return "\n\n".join(["\n".join(preamble), *models]) + "\n"
