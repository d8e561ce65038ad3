"""Inputs that grow without bound, each with the code that must stop it."""

import json
import subprocess

LIMIT = "limit-exceeded"


def model(body):
    return f"model M {{\n input x: f32[-1, 4]\n{body}\n output x\n}}"


def endless(before, body):
    return model(f"{before}\nfor i in range(1_000_000) {{ {body} }}")


CASES = {
    "brackets": (model("x = " + "(" * 50_000 + "x" + ")" * 50_000), LIMIT),
    "unclosed brackets": (model("x = " + "[" * 50_000), LIMIT),
    "long sum": (model("x = x" + " + x" * 50_000), LIMIT),
    "long power": (model("y = 1" + " ** 1" * 50_000), LIMIT),
    "long choice": (model("y = 1" + " if x else 1" * 20_000), LIMIT),
    "signs": (model("x = " + "-" * 50_000 + "x"), LIMIT),
    "blocks": (model("if True {\n" * 50_000), LIMIT),
    "else chain": (model("if False { pass }" + " else if False { pass }" * 5_000), LIMIT),
    "nested loops": (model("for i in range(9999) { for j in range(99999) { pass } }"), LIMIT),
    "nested list": (endless("a = [[0] * 900_000]", "b = a == a"), LIMIT),
    "search": (model("a = [[0] * 900_000] * 900_000\nb = [[1] * 900_000][0] in a"), LIMIT),
    "stages": (endless("s = Sequential([Identity()] * 500_000)", "x = s(x)"), LIMIT),
    "functions": (endless("s = Sequential([contiguous] * 500_000)", "x = s(x)"), LIMIT),
    "modes": (endless("s = Sequential([ReLU() for i in range(9999)])", "s.eval()"), LIMIT),
    "weights": (endless("", "x, state = x |> LSTM(4, 4, 1000)"), LIMIT),
    "parameters": (endless("", "param w: f32[2]"), LIMIT),
    "sizes": (endless("", "y = zeros((batch + i) // 7)"), LIMIT),
    "errors": (endless("", "y = x @ x"), LIMIT),
    "growing list": (model("a = [1]\nfor i in a { a.append(i) }"), LIMIT),
    "doubling list": (model("a = [1]\nfor i in range(99) { a = a + a }"), LIMIT),
    "doubling tree": (model("a = [1]\nfor i in range(99) { a = [a, a] }\nb = a == a"), LIMIT),
    "deep list": (model("a = []\nfor i in range(500_000) { a = [a] }\nb = tensor(a)"), LIMIT),
    "list in itself": (model("a = []\na.append(a)"), "invalid-argument"),
    "doubling string": (model("a = 'a'\nfor i in range(99) { a = a + a }"), LIMIT),
    "rank": (model("for i in range(999) { x = x[None] }"), LIMIT),
    "pieces": (model("y = zeros(10 ** 12).unbind()"), LIMIT),
    "nested layers": (model("s = ReLU()\nfor i in range(9999) { s = Sequential(s) }"), LIMIT),
    "recursion": ("model M(n=0) { input x: f32[1]; output M(n + 1)(x) }", "recursive-model"),
    "uncalled recursion": ("model M { layer a = M(); layer b = M(); output 1 }", "recursive-model"),
    "power": (model("y = 7 ** (10 ** 17)"), "overflow"),
    "sum of bytes": (model("a = zeros(2 ** 60); b = zeros(2 ** 60)"), "overflow"),
    "many errors": (model("x = $\n" * 5_000), LIMIT),
    "many lines": ("\n" * 5_000_001, LIMIT),
    "long word": ("const A = " + "a" * 10_001, LIMIT),
    "many dims": ("".join(f"dim d{i} = 1\n" for i in range(1_001)), LIMIT),
    "binary": ("\0\1\2", "syntax"),
}
for name, (source, code) in CASES.items():
    words = ["willfit", "report", "-", "--format", "json"]
    done = subprocess.run(words, input=source, capture_output=True, text=True, check=False)
    assert done.returncode == 1, f"{name}: exit status {done.returncode}\n{done.stderr[:500]}"
    codes = [diagnostic["code"] for diagnostic in json.loads(done.stdout)["diagnostics"]]
    assert code in codes, f"{name}: {codes}"

REFUSED = {
    "larger than the limit of 32 MiB": "#" * (2**25 + 1),
    "more than 2000000 values": "[" + "0," * 2_000_000 + "0]",
    "more than 100000 objects": "[" + '{"a": 0},' * 100_000 + "{}]",
}
for message, source in REFUSED.items():
    done = subprocess.run(words, input=source, capture_output=True, text=True, check=False)
    assert done.returncode == 2 and message in done.stderr, f"{message}: {done.stderr[:500]}"
