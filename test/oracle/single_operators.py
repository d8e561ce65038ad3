#!/usr/bin/env python3
"""Hold single operators against PyTorch, event by event.

    single_operators.py [--only REGEX] [--trace] [--record FILE]

Each is given a tensor that needs a gradient, and a loss follows it.
"""

import argparse
import json
import re
import sys
from pathlib import Path

from oracle import NOT_JUDGED, Case, describe, misses, print_difference

SIGNALS, IMAGES, ROWS = "f32[-1, 10, 100]", "f32[-1, 3, 20, 24]", "f32[-1, 40, 12]"
SPECTRUM = "z = torch.complex(x, x.sin()); "
EDGES = "x = x.flatten(0, 1); index = zeros(len(x), dtype=i64); nodes = x[:100].sin(); "
PACK = "p = nn.utils.rnn.pack_padded_sequence(x[:, :5], None, batch_first=True"
PAD = "; x = pad_packed_sequence(p, batch_first=True)[0]"
AUTOCAST = ["--autocast", "bf16"]
# The input, statements about `x`, and flags.
STEPS: list[tuple[str, str, list[str]]] = [
    *(
        (SIGNALS, step, [])
        for step in (
            "x = torch.fft.rfft(x).abs()",
            "x = torch.fft.fft(x).real",
            "x = torch.fft.ifft(x, n=64, dim=1).angle()",
            "x = torch.fft.fft2(x).imag",
            "x = irfft2(rfft2(x, norm=ortho), s=x.shape[-2:])",
            "x = irfft(rfft(x, n=200) * rfft(x.sin(), n=200))[..., :100]",
            "x = irfftn(rfftn(x, dim=(0, 2)), dim=(0, 2))",
            "x = hfft(ihfft(x))",
            "x = ifftshift(fftshift(x, dim=-1) * fftfreq(100))",
            SPECTRUM + "x = view_as_real(ifftn(z, s=(8, 120)) * 2)",
            SPECTRUM + "x = (z * z.conj() / (z + 1)).exp().abs()",
            SPECTRUM + "x = (z.conj_physical() * x).real",
            SPECTRUM + "param w: c64[100, 30]; x = (z @ w).abs()",
            "x = polar(x, x.cos()).real",
            "x = x.cfloat().sum(1).abs()",
            "x = stft(x.flatten(1), 100, window=hann_window(100), return_complex=True).abs()",
            "x = stft(x.flatten(1), 128, 64, 100, center=False, return_complex=False)",
            "w = ones(100); x = istft(stft(x.flatten(1), 100, window=w, return_complex=True), 100,"
            " window=w)",
            "x = x + multinomial(x[:, 0].detach().abs() + 1, 100)[:, None] + randint_like(x, 5)",
            "x = x.index_fill(1, arange(3), 0.0).round(decimals=2)",
            "x = LazyConv1d(8, 3)(x) |> LazyInstanceNorm1d() |> LazyBatchNorm1d() |> LazyLinear(7)",
        )
    ),
    (SIGNALS, "x = irfft(rfft(x |> Linear(_, 64)))", AUTOCAST),
    *(
        (SIGNALS, "param w: c64[10, 40, 51]; x = irfft(einsum('bik,iok->bok', rfft(x), w))", flags)
        for optimizer in ("SGD(momentum=0.9)", "Adam()", "AdamW(foreach=True)", "RMSprop()")
        for flags in [["--optimizer", optimizer]]
    ),
    (IMAGES, "x = grid_sample(x, x[:, :2].permute(0, 2, 3, 1).tanh())", []),
    (IMAGES, "x = grid_sample(x.detach(), affine_grid(x[:, :2, 0, :3], x.shape))", []),
    (IMAGES, "x = grid_sample(x, affine_grid(x[:, :2, 0, :3], x.shape))", AUTOCAST),
    (IMAGES, "v = x[:, None]; x = grid_sample(v, affine_grid(x[:, :, 0, :4], v.shape))", []),
    *(
        (ROWS, step, [])
        for step in (
            "x = cdist(x, x.sin())",
            "x = cdist(x, x[0].detach())",
            "x = cdist(x, x[0, :30].sin(), p=1)",
            "x = cdist(x[:, :20], x[:, 20:])",
            "x = pdist(x.flatten(0, 1))",
            *(
                EDGES + f"x = nodes.scatter_reduce(0, index[:, None].expand_as(x), x, {reduce})"
                for reduce in ("'sum'", "'mean', include_self=False", "'amax'", "'prod'")
            ),
            *(
                EDGES + f"x = nodes.index_reduce(0, index, x, {reduce})"
                for reduce in ("'mean'", "'amin', include_self=False", "'prod'")
            ),
            "x = x.flatten(0, 1); x = segment_reduce(x, 'max', lengths=full([len(x) // 4], 4))",
            PACK + ")" + PAD,
            PACK + "); p, h = GRU(_, 48)(p)" + PAD,
            PACK + ", enforce_sorted=False); p, h = RNN(_, 48, 2, dropout=0.1)(p)" + PAD,
            PACK + "); p, (h, c) = LSTM(_, 48, 2, bidirectional=True)(p); x = p.data * h.sum()",
            "x = ctc_loss(x.transpose(0, 1).log_softmax(2), ones(len(x), 9, dtype=i64),"
            " [40] * len(x), [6] * len(x))",
            "x = ctc_loss(x[0].log_softmax(1), ones(9, dtype=i64), tensor(40), tensor(9))",
        )
    ),
]


def source_of(input_type: str, step: str) -> str:
    lines = [f"input x: {input_type}", "param gain: [x.shape[-1]]", "x = x * gain"]
    return "model M {\n  " + "\n  ".join([*lines, *step.split("; "), "output x"]) + "\n}\n"


def main() -> int:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("--only", default="")
    parser.add_argument("--trace", action="store_true", help="print every event of both sides")
    parser.add_argument("--record", type=Path)
    options = parser.parse_args()
    records, failures = [], 0
    for input_type, step, flags in STEPS:
        if not re.search(options.only, step):
            continue
        name = " ".join([step, *flags])
        print(name)
        case = Case("-", ["--runtime", "cpu", "--batch", "8", *flags], source_of(input_type, step))
        predicted = case.predict()
        measured = case.measure(predicted["settings"], "cpu")
        for events in (case.predicted_events(), measured.events) if options.trace else ():
            print(*map(describe, events), sep="\n", end="\n\n")
        print_difference(case, measured)
        for miss in misses(predicted, measured, 0):
            failures += 1
            print(miss)
        figures = {key: n for key, n in measured.figures.items() if key not in NOT_JUDGED}
        records.append(
            {"id": name, "source": case.source, "flags": case.flags, "measured": figures}
        )
    if options.record:
        options.record.write_text("[\n" + ",\n".join(map(json.dumps, records)) + "\n]\n")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
