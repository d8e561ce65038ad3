"""Source text with holes, so that lines that differ only in constants can be told to be alike."""

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

DTYPE_NAMES = {
    "float64": "f64",
    "float32": "f32",
    "float16": "f16",
    "bfloat16": "bf16",
    "float8_e4m3fn": "f8e4m3",
    "float8_e5m2": "f8e5m2",
    "int64": "i64",
    "int32": "i32",
    "int16": "i16",
    "int8": "i8",
    "uint8": "u8",
    "bool": "bool",
    "complex64": "c64",
    "complex128": "c128",
}
DTYPES = {getattr(torch, long): short for long, short in DTYPE_NAMES.items()}

# An empty buffer, which has the dtype that the weights were cast to.
DTYPE_PROBE = "cast_like"

# Words that the language takes, or that the written code needs to keep their meaning.
RESERVED = frozenset(
    {
        *("and", "break", "continue", "del", "elif", "else", "for", "if", "import", "in", "is"),
        *("not", "or", "pass", "with", "True", "False", "None", "true", "false", "_"),
        *("F", "torch", "nn", "math", "training", "batch", "range", "placeholder", "float"),
        *("no_grad", "enable_grad", "autocast", "call", "str", "i", *DTYPE_NAMES.values()),
        *("compiled", "graph_break"),
    }
)
# These may name a layer, but would mislead at the start of a line.
STATEMENT_WORDS = frozenset(
    {"input", "output", "model", "layer", "param", "buffer", "cache", "probe", "require", "dim"}
    | {"const", "scenario"}
)


@dataclass(frozen=True)
class Constant:
    text: str
    # What to call it if it becomes a hyperparameter.
    hint: str = "n"
    # An optional argument is written with its keyword, and only if it is not the default.
    keyword: str | None = None
    default: str | None = None


Token = str | Constant
# A statement, or a whole block.
Line = tuple[Token, ...]


def template(line: Line) -> str:
    return "".join(each if isinstance(each, str) else f"\0{each.keyword}\0" for each in line)


def constants(line: Line) -> list[Constant]:
    return [each for each in line if isinstance(each, Constant)]


def spell(line: Iterable[Token]) -> str:
    text = ""
    for token in line:
        if isinstance(token, str):
            part = token
        elif token.keyword:
            part = f", {token.keyword}={token.text}" * (token.text != token.default)
        else:
            part = token.text
        text += part.removeprefix(", ") if text.endswith("(") else part
    return text


def joined(parts: Iterable[Line], separator: str = ", ") -> Line:
    tokens: list[Token] = []
    for part in parts:
        tokens += (separator, *part) if tokens else part
    return tuple(tokens)


def block(head: Line, body: Sequence[Line], otherwise: Sequence[Line] = ()) -> Line:
    tail = (" else {\n", *joined(otherwise, "\n"), "\n}") if otherwise else ()
    return (*head, " {\n", *joined(body, "\n"), "\n}", *tail)


def quoted(text: str) -> str:
    plain = "".join(each if each.isprintable() else "?" for each in text)
    return '"' + plain.replace("\\", "\\\\").replace('"', '\\"') + '"'


def literal(item: Any) -> str | None:
    """None if the language has no way to write it."""
    if item is None or isinstance(item, bool):
        return str(item)
    if item is Ellipsis:
        return "..."
    if isinstance(item, int):
        return str(int(item))
    if isinstance(item, float):
        return repr(float(item)) if math.isfinite(item) else f'float("{item}")'
    if isinstance(item, str):
        return quoted(item)
    if isinstance(item, torch.dtype):
        return DTYPES.get(item)
    if isinstance(item, torch.memory_format):
        return quoted(str(item).removeprefix("torch."))
    if isinstance(item, (list, tuple)):
        parts = [text for text in map(literal, item) if text is not None]
        comma = "," if len(parts) == 1 else ""
        return f"({', '.join(parts)}{comma})" if len(parts) == len(item) else None
    return None


def identifier(name: str) -> str:
    stem = re.sub(r"[^A-Za-z0-9_]+", "_", name) or "unnamed"
    return f"n{stem}" if stem[0].isdigit() else stem


def unique(name: str, *taken: Any) -> str:
    stem = candidate = identifier(name)
    count = 1
    while candidate in RESERVED or any(candidate in names for names in taken):
        count += 1
        candidate = f"{stem}_{count}"
    return candidate
