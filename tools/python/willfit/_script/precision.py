"""Meta tensors ignore autocast, but code that reads a dtype must see the one that a GPU gives."""

from typing import Any

import torch

from .._torch.execution import Shapes
from .._torch.graph import map_leaves
from .._torch.operators import name_of
from .._torch.recorder import Recorder
from .._torch.text import DTYPES
from .._torch.weightless import meta_like

LOWERED = {
    *("linear", "matmul", "__matmul__", "__rmatmul__", "mm", "bmm", "mv", "addmm", "baddbmm"),
    *(f"conv{kind}{n}d" for kind in ("", "_transpose") for n in (1, 2, 3)),
    *("einsum", "scaled_dot_product_attention", "multi_head_attention_forward", "prelu"),
}
RAISED = {
    *("softmax", "log_softmax", "layer_norm", "group_norm", "cross_entropy", "nll_loss"),
    *("mse_loss", "l1_loss", "smooth_l1_loss", "kl_div", "binary_cross_entropy_with_logits"),
    *("exp", "log", "log1p", "pow", "__pow__", "rsqrt", "reciprocal", "softplus", "sum", "prod"),
    *("cumsum", "cumprod", "norm", "normalize", "cosine_similarity", "cdist", "logsumexp"),
    *("lstm", "gru", "rnn_tanh", "rnn_relu", "lstm_cell", "gru_cell"),
}
HALVES = {f"autocast({DTYPES[each]})": each for each in (torch.float16, torch.bfloat16)}
HALVES["autocast()"] = torch.float16


class AutocastShapes(Shapes):
    def __init__(self, recorder: Recorder) -> None:
        super().__init__()
        self.recorder = recorder

    def run(self, func: Any, args: Any, kwargs: dict[str, Any], key: Any = None) -> Any:
        autocasts = self.recorder.autocasts
        half = HALVES.get(autocasts[-1]) if autocasts else None
        if half and (name := name_of(func)) in LOWERED | RAISED:
            dtype = half if name in LOWERED else torch.float32

            def cast(item: Any) -> Any:
                is_eligible = isinstance(item, torch.Tensor) and item.dtype != torch.float64
                return meta_like(item, dtype) if is_eligible else item

            args, kwargs = map_leaves(cast, (args, kwargs))
        return super().run(func, args, kwargs, (key or func, half))
