"""The fuzzers' first inputs and their dictionaries, made from what the other tests use."""

import gzip
import io
import json
import random
import re
import subprocess
import sys
import tarfile
import tempfile
import zipfile
from collections.abc import Iterator
from pathlib import Path

TESTS = Path(__file__).parents[2]
END_TO_END = TESTS / "EndToEnd"
# Under the sanitizers a small input runs a hundred times in the time of a large one.
LARGEST = 12_000
FLAG_LETTERS = "AAABCDEEFGHIJKLMNOPQRSTUVWXYZ"


def written_by(script: Path, *arguments: str) -> list[bytes]:
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run([sys.executable, script, folder, *arguments], check=True)
        return [path.read_bytes() for path in sorted(Path(folder).iterdir())]


def documents() -> Iterator[str]:
    for path in sorted(TESTS.rglob("*.wf")):
        yield re.sub(r"(?m)^# ?(RUN|[A-Z-]+):.*\n", "", path.read_text(errors="replace"))
    manual = (TESTS.parent / "docs" / "diagnostics.md").read_text()
    yield from re.findall(r"(?s)```\w*\n(.*?)```", manual)[::2]


def language() -> Iterator[bytes]:
    rng = random.Random(0)
    texts = list(documents())
    for listing in ("layers", "random"):
        cases = json.loads((END_TO_END / "Measured" / "Inputs" / f"{listing}.json").read_text())
        texts += [case["source"] for case in cases if case.get("source")]
    for text in texts:
        letters = "".join(rng.sample(FLAG_LETTERS, rng.randint(0, 3)))
        yield f"#@{letters}{'?' * (rng.random() < 0.03)}\n{text}".encode()
    for model in written_by(END_TO_END / "Properties" / "Inputs" / "models.py", "0", "120"):
        first_scenario = model.split(b"scenario outer")[0]
        yield re.sub(rb"(?s)model (Flat|Outer|Literal) {.*?\n}\n", b"", first_scenario)


def formatter() -> Iterator[bytes]:
    yield from (text.encode() for text in documents())
    for path in sorted((TESTS.parent / "tools" / "zoo").glob("*.wf")):
        yield from (part for part in path.read_bytes().split(b"\n\n") if b"model " in part)


def server() -> Iterator[bytes]:
    yield from (text.encode() for text in documents())
    document = {"uri": "untitled:a.wf", "version": 1}
    text = "model M(n=4) {\n  input x: f32[-1, 8]\n  output x |> Linear(_, n) |> relu\n}\n"
    at = {"line": 2, "character": 16}
    span = {"start": {"line": 1, "character": 2}, "end": at}
    everything = {
        "textDocument": document,
        "position": at,
        "range": span,
        "newName": "y",
        "context": {"includeDeclaration": True, "only": ["quickfix"]},
        "contentChanges": [{"range": span, "text": "é("}],
    }
    opened = document | {"text": text}
    opening = {"method": "textDocument/didOpen", "params": {"textDocument": opened}}
    source = (TESTS.parent / "lib" / "Server" / "Server.cpp").read_text()
    for kind, method in re.findall(r'on(Request|Notice)<.*>\("(.*)"\)', source):
        message = {"method": method, "params": everything}
        message |= {"id": "1"} if kind == "Request" else {}
        lines = [json.dumps({"jsonrpc": "2.0"} | each) for each in (opening, message)]
        yield "\n".join(lines).encode()
        yield "".join(f"Content-Length: {len(line)}\r\n\r\n{line}" for line in lines).encode()


def command() -> Iterator[bytes]:
    cases = (TESTS / "Serve" / "Commands" / "Inputs" / "pasted.txt").read_text()
    yield from (case.split("\n=> ")[0].encode() for case in cases.split("\n\n"))


def recipe() -> Iterator[bytes]:
    """Each framework's cases, and the files of the other tests, alone and with their neighbours."""
    for path in sorted((TESTS / "Recipe").glob("*.test")):
        text = path.read_text()
        if "keys.py %s" in text:
            shared, *cases = re.split(r"(?m)^---.*\n", re.sub(r"(?m)^(=>|#).*\n", "", text))
            yield from ((shared.strip() + "\n" + case).encode() for case in cases)
        parts = re.findall(r"(?ms)^#--- (\S+\.(?:ya?ml|json))\n(.*?)(?=^#--- |\Z)", text)
        for name, body in parts:
            yield body.encode()
            for other, beside in parts:
                if other in body:
                    yield f"{body}#--- {other}\n{beside}".encode()
                elif other != name and path.stem == "launch":
                    yield f"# willfit: recipe = {other}\n{body}#--- {other}\n{beside}".encode()


def huggingface() -> Iterator[bytes]:
    cases = json.loads((TESTS / "Import" / "HuggingFace" / "Inputs" / "measured.json").read_text())
    # Those without flags have the sizes of released models.
    yield from sorted({case["source"].encode() for case in cases if case["flags"]})


def keras() -> Iterator[bytes]:
    for version in (2, 3):
        path = TESTS / "Import" / "Keras" / "Inputs" / f"keras{version}.json.gz"
        for case in json.loads(gzip.decompress(path.read_bytes())):
            yield json.dumps(case["model"], separators=(",", ":")).encode()


def archive() -> Iterator[bytes]:
    for number, config in enumerate(sorted(keras(), key=len)[:8]):
        data = io.BytesIO()
        method = zipfile.ZIP_DEFLATED if number % 2 else zipfile.ZIP_STORED
        with zipfile.ZipFile(data, "w", method) as file:
            file.writestr("metadata.json", "{}")
            with file.open("config.json", "w", force_zip64=number > 3) as entry:
                entry.write(config)
        yield data.getvalue()


def onnx() -> Iterator[bytes]:
    inputs = TESTS / "Import" / "Onnx" / "Inputs"
    yield from written_by(inputs / "make.py")
    with tarfile.open(inputs / "recorded.tar.xz") as recorded:
        for member in recorded:
            if member.name.endswith(".onnx") and (file := recorded.extractfile(member)):
                yield file.read()


def gguf() -> Iterator[bytes]:
    yield from written_by(TESTS / "Import" / "Gguf" / "Inputs" / "make.py", "--seeds")


def snapshot() -> Iterator[bytes]:
    for script in ("make.py", "runs.py"):
        yield from written_by(TESTS / "Snapshot" / "Inputs" / script)


TEXT_TARGETS = (language, formatter, server, command, recipe, huggingface, keras)
SEEDS = {make.__name__: make for make in (*TEXT_TARGETS, archive, onnx, gguf, snapshot)}


def seeds_of(target: str) -> list[bytes]:
    kept = [
        path.read_bytes() for path in sorted((END_TO_END / "Fuzz" / "Inputs" / target).glob("*"))
    ]
    return [seed for seed in [*SEEDS[target](), *kept] if len(seed) <= LARGEST]


def dictionary_of(target: str) -> str:
    """The words that the code under test looks for, and the language's own."""
    folder = {
        "server": "Server",
        "command": "Serve/Commands",
        "recipe": "Recipe",
        "huggingface": "Import/HuggingFace",
        "keras": "Import/Keras",
        "onnx": "Import/Onnx",
        "gguf": "Import/Gguf",
        "snapshot": "Snapshot",
    }.get(target)
    root = TESTS.parent
    words = set()
    for path in (root / "lib" / folder).rglob("*.cpp") if folder else []:
        words |= set(re.findall(r'"([\w/]{2,40})"', path.read_text(), re.ASCII))
    if target == "recipe":
        words |= {f"\\x0a{word}: 2\\x0a" for word in words}
        words |= {"&a ", "*a", "<<: ", "${", "!!int ", ": |", ": >-", "\\x0d", "# willfit: "}
    if target == "command":
        spellings = (root / "lib/Serve/Commands/Spellings.cpp").read_text()
        words |= {f" --{word} " for word in re.findall(r"[a-z]+(?:-[a-z]+)+", spellings)}
    if target in ("language", "formatter", "server"):
        words |= set(re.findall(r"'([^'\\\s\"]+)'", (root / "grammar" / "Willfit.g4").read_text()))
        words |= set(re.findall(r'Case\("(\w+)', (root / "lib/Syntax/Tokenize.cpp").read_text()))
        words |= set(re.findall(r"\w{2,40}[(=]", (root / "docs" / "layers.md").read_text(), re.A))
    return "".join(f'"{word}"\n' for word in sorted(words | {"config.json"}))
