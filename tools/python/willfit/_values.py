"""The types of the settings' keywords. One that is `Annotated` names what writes it as a flag."""

import os
from collections.abc import Sequence
from typing import Annotated, Any, TypeAlias


def code_for(name: str, value: Any) -> str:
    """An optimizer or a loss as source text."""
    if isinstance(value, (list, tuple)):
        return f"[{', '.join(code_for(name, each) for each in value)}]"
    if isinstance(value, type):
        return f"{value.__name__}()"
    if value is None or isinstance(value, str):
        return f"{value}()" if value and value.isidentifier() else str(value)
    if not type(value).__module__.startswith("torch."):
        raise TypeError(f"`{name}` must be source text or one of PyTorch's, not {value!r}")
    from ._torch.settings import constructor_of

    return constructor_of(value)


def source_for(name: str, value: Any) -> str:
    if isinstance(value, (list, tuple)):
        return f"[{', '.join(source_for(name, each) for each in value)}]"
    return str(value)


def bytes_for(_: str, value: Any) -> str:
    return str(int(value) if isinstance(value, float) else value)


def word_for(_: str, value: Any) -> str:
    return str(value).removeprefix("torch.")


Bytes: TypeAlias = Annotated[float | str | None, bytes_for]
# Source text such as "LoRA(r=8)".
Code: TypeAlias = Annotated[str | Sequence[str] | bool | None, source_for]
# Source text such as "SGD(momentum=0.9)", or PyTorch's class, or an instance of it.
Constructor: TypeAlias = Annotated[Any, code_for]
# A name such as "bf16", or a `torch.dtype`.
DType: TypeAlias = Any
# A name such as "channels_last", or a `torch.memory_format`.
MemoryFormat: TypeAlias = Annotated[Any, word_for]
Paths: TypeAlias = str | os.PathLike[str] | Sequence[str | os.PathLike[str]] | None
Selectors: TypeAlias = str | Sequence[str] | None
