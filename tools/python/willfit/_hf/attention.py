"""Hands a trace's attention to `zoo.traced`, which follows how the model is called."""

from typing import Any

from .._torch.graph import Form, Frame, Statement, walk

KERNEL = "F.scaled_dot_product_attention"


def callers_of(frame: Frame) -> list[Frame]:
    """From the root to the frame itself."""
    return [*(callers_of(frame.parent) if frame.parent else []), frame]


def follow_call_settings(root: Frame, model: Any, has_states: bool) -> None:
    sites = [(frame, each) for frame, each in walk(root) if each.name == KERNEL]
    if not sites:
        return
    generates = model.can_generate()
    for _, site in sites:
        site.name = "TracedAttention()" if generates else "TracedAttention(generates=False)"
    # The backbone: the innermost model around them all that is more than a layer and its attention.
    chains = [callers_of(frame)[:-2] or [root] for frame, _ in sites]
    backbone = [each[0] for each in zip(*chains, strict=False) if len(set(each)) == 1][-1]
    first = backbone.statements[0]
    # A repository's own code may still use the older name.
    has_flash = model._supports_flash_attn or getattr(model, "_supports_flash_attn_2", False)
    arguments = ["states=True"] * has_states + ["flash=False"] * (not has_flash)
    name = f"TracedMasks({', '.join(arguments)})"
    backbone.statements.insert(
        0, Statement(Form.FUNCTION, name, [], time=first.time, context=first.context)
    )


def keeps_states(roots: list[Frame]) -> bool:
    return any(
        each.form is Form.METHOD and each.name == "store"
        for root in roots
        for _, each in walk(root)
    )
