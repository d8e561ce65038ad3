"""Holds the general passes to the tables of two papers."""

import json
import subprocess
import sys
from pathlib import Path

MEGATRON = str(Path(__file__).with_name("megatron.wf"))


def report(model, *flags, source=None):
    words = ["willfit", "report", model, "--format", "json", *flags]
    done = subprocess.run(words, input=source, text=True, stdout=subprocess.PIPE, check=True)
    return json.loads(done.stdout)["scenarios"][0]


def near(name, got, wanted, percent):
    print(f"{name}: {got:.4g} against {wanted:.4g}")
    assert abs(got - wanted) <= wanted * percent / 100


def zero():
    """Rajbhandari et al. (2019), table 1: gigabytes of model state for 7.5 billion parameters."""
    source = """
    model Net { input x: f32[-1, 10_000]
      output x |> Sequential([Linear(10_000, 10_000, bias=False) for i in range(75)]) }"""
    table = {
        1: (120, 120, 120),
        4: (52.5, 41.3, 30),
        64: (31.4, 16.6, 1.88),
        256: (30.4, 15.4, 0.47),
    }
    for gpus, row in table.items():
        for stage, gigabytes in enumerate(row, 1):
            layout = f"ZeRO({gpus}, stage={stage})"
            flags = ["--dtype", "f16", "--optimizer", "Adam()", "--parallel", layout]
            got = report("-", *flags, source=source)
            assert got["parameters"] == 7_500_000_000
            state = got["parameter_bytes"] + got["gradient_bytes"] + got["optimizer_bytes"]
            if stage == 2:
                # DeepSpeed keeps the whole gradient of a weight that reaches into its partition.
                state -= (-75 % gpus) / gpus * 2e8
            near(layout, state / 1e9, gigabytes, 0.4)


def activations():
    """Korthikanti et al. (2022), table 2: what one layer keeps, in two of their models."""
    s, t = 2048, 8
    for a, h, b in [(64, 6144, 4), (96, 12288, 1)]:
        sbh, scores = s * b * h, 5 * a * s / h
        for layout, wanted in {
            "None": sbh * (34 + scores),
            f"Tensor({t})": sbh * (10 + 24 / t + scores / t),
            f"Tensor({t}, sequence=True)": sbh * (34 + scores) / t,
        }.items():
            flags = ["--model", f"Megatron(h={h}, a={a})", "--batch", str(b), "--parallel", layout]
            [layer] = [
                row for row in report(MEGATRON, *flags)["layers"] if row["name"] == "layers.1"
            ]
            near(f"h={h} {layout}", layer["saved_bytes"], wanted, 2)


def pipeline():
    """Their section 4.2.3: the first of p stages keeps as much as all L layers, here of 1T."""
    s, b, h, a, t, layers, p = 2048, 1, 25600, 160, 8, 128, 64
    flags = ["--model", f"Megatron({layers}, {h}, {a})", "--accumulate", "512"]
    got = report(MEGATRON, *flags, "--parallel", f"[Tensor({t}), Pipeline({p})]")
    assert got["ranks"][0]["worst"]
    wanted = layers * s * b * h * (10 + 24 / t + 5 * a * s / (h * t))
    wanted += p * 2 * s * b * h  # each micro-batch's output, which their appendix B frees early
    near("the first stage", got["peak"]["bytes_by_kind"]["saved_activations"], wanted, 2)


globals()[sys.argv[1]]()
