"""Runs willfit with little memory. Each case ends in an answer or a clear error, never a signal."""

import json
import resource
import subprocess

SMALL = "model M { input x: f32[-1, 8]; output x |> Linear(8, 8) }"
LONG = "model M {\ninput x: f32[-1, 8]\nfor i in range(990_000) { x = relu(x) }\noutput x\n}"
DEEP = (
    "model M(n=200) {\ninput x: f32[-1, 8]\nif n == 0 { output x }\n"
    + "if True {\n" * 90
    + "x = "
    + "x if False else " * 90
    + "M(n - 1)(x)\n"
    + "}\n" * 90
    + "output x\n}"
)


def run(words: str, text: str, mib: int, kind: int = resource.RLIMIT_AS) -> tuple[int, str]:
    done = subprocess.run(
        ["willfit", *words.split()],
        input=text,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        check=False,
        preexec_fn=lambda: resource.setrlimit(kind, (mib << 20, mib << 20)),
    )
    return done.returncode, done.stdout


def framed(method: str, params: object, **rest: int) -> str:
    body = json.dumps({"jsonrpc": "2.0", "method": method, "params": params, **rest})
    return f"Content-Length: {len(body)}\r\n\r\n{body}"


def opening(name: str, text: str) -> str:
    document = {"uri": f"file:///{name}.wf", "languageId": "willfit", "version": 1, "text": text}
    return framed("textDocument/didOpen", {"textDocument": document})


for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA):
    for words in ("check -", "sweep - --vary batch=1,2,3"):
        status, said = run(words, SMALL, 200, kind)
        assert status == 0, (words, status, said)

for mib in (170, 200, 250):
    status, said = run("check -", LONG, mib)
    assert status == 1 and "ran out of memory" in said and "[limit-exceeded]" in said, (
        status,
        said,
    )

status, said = run("sweep - --vary batch=1,2", LONG, 200)
assert status == 2 and "ran out of memory" in said, (status, said)

status, said = run("check -", DEEP, 200)
assert status == 1 and "deeper than the stack allows" in said, (status, said[:500])

session = (
    framed("initialize", {"capabilities": {}}, id=1)
    + opening("long", LONG)
    + opening("wrong", SMALL.replace("Linear(8", "Linear(9"))
    + framed("shutdown", None, id=2)
    + framed("exit", None)
)
status, said = run("lsp", session, 200)
assert status == 0 and "ran out of memory" in said and "shape-mismatch" in said, (status, said)
