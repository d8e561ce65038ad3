"""Keeps the script from changing the user's files.

Whatever it writes goes to a temporary folder that mirrors the file system, where it can read it
back. On Linux the kernel also refuses any other write, such as by compiled code or another program.
"""

import builtins
import contextlib
import ctypes
import errno
import io
import os
import shutil
import struct
import sys
import tempfile
from collections.abc import Callable, Iterator
from typing import Any

from .tracer import patch

REAL = {name: getattr(os, name) for name in ("lstat", "stat", "mkdir", "listdir", "scandir")}
OPEN = io.open
WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC | os.O_APPEND
# Landlock's system calls, and for each of its versions the rights that change files.
CREATE_RULESET, ADD_RULE, RESTRICT_SELF = 444, 445, 446
RIGHTS = {1: 0x1FF2, 2: 0x3FF2, 3: 0x7FF2}
NO_NEW_PRIVILEGES = 38
LAUNCHES = ("subprocess.Popen", "os.system", "os.exec", "os.spawn", "os.posix_spawn")


def exists(path: str) -> bool:
    try:
        REAL["lstat"](path)
    except (OSError, ValueError):
        return False
    return True


def download_caches() -> list[str]:
    """They hold what was fetched, and never a result."""
    cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    hub = os.environ.get("HF_HOME") or os.path.join(cache, "huggingface")
    return [
        os.environ.get("HF_HUB_CACHE") or os.path.join(hub, "hub"),
        os.path.join(hub, "xet"),
        os.path.join(os.environ.get("TORCH_HOME") or os.path.join(cache, "torch"), "hub"),
    ]


class Listing(contextlib.AbstractContextManager["Listing"], Iterator[Any]):
    def __init__(self, entries: list[Any]) -> None:
        self.entries = iter(entries)

    def __next__(self) -> Any:
        return next(self.entries)

    def __exit__(self, *_: Any) -> None:
        self.close()

    def close(self) -> None:
        self.entries = iter(())


class Overlay:
    def __init__(self, folder: str) -> None:
        self.folder = folder
        self.mirror = os.path.join(folder, "files")
        self.writable = [folder, *filter(os.path.isdir, map(os.path.abspath, download_caches()))]
        self.removed: set[str] = set()

    def absolute(self, path: Any) -> str | None:
        """None for what is not mirrored."""
        if not isinstance(path, (str, bytes, os.PathLike)):
            return None
        whole = os.path.abspath(os.fsdecode(path))
        is_device = whole.startswith(("/dev/", "/proc/")) and not whole.startswith("/dev/shm/")
        is_ours = any((whole + os.sep).startswith(each + os.sep) for each in self.writable)
        return None if is_device or is_ours else whole

    def is_removed(self, whole: str) -> bool:
        return any((whole + os.sep).startswith(each + os.sep) for each in self.removed)

    def for_reading(self, path: Any) -> Any:
        if not (whole := self.absolute(path)):
            return path
        twin = self.mirror + whole
        is_written = exists(twin) and not (exists(whole) and exists(twin + "/."))
        return twin if is_written or self.is_removed(whole) else path

    def for_writing(self, path: Any, keeps_contents: bool = False) -> Any:
        if not (whole := self.absolute(path)):
            return path
        twin = self.mirror + whole
        if not exists(self.for_reading(os.path.dirname(whole))):
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), path)
        os.makedirs(os.path.dirname(twin), exist_ok=True)
        if keeps_contents and not exists(twin) and exists(whole) and not self.is_removed(whole):
            if os.path.isdir(whole):
                REAL["mkdir"](twin)
            else:
                with OPEN(whole, "rb") as source, OPEN(twin, "wb") as copy:
                    shutil.copyfileobj(source, copy)
        return twin

    def open(self, original: Any, file: Any, mode: str = "r", *args: Any, **kwargs: Any) -> Any:
        if kwargs.get("opener"):  # it goes through `os.open`
            return original(file, mode, *args, **kwargs)
        is_written = set(mode) & set("wax+")
        path = self.for_writing(file, "w" not in mode) if is_written else self.for_reading(file)
        return original(path, mode, *args, **kwargs)

    def open_descriptor(self, original: Any, path: Any, flags: int, *args: Any, **kw: Any) -> Any:
        if flags & WRITING:
            path = self.for_writing(path, not flags & os.O_TRUNC)
        elif kw.get("dir_fd") is None:
            path = self.for_reading(path)
        return original(path, flags, *args, **kw)

    def reading(self, original: Any, path: Any, *args: Any, **kwargs: Any) -> Any:
        is_relative = kwargs.get("dir_fd") is not None
        return original(path if is_relative else self.for_reading(path), *args, **kwargs)

    def writing(self, original: Any, path: Any, *args: Any, **kwargs: Any) -> Any:
        return original(self.for_writing(path, True), *args, **kwargs)

    def writing_second(self, original: Any, first: Any, path: Any, *args: Any, **kw: Any) -> Any:
        return original(first, self.for_writing(path), *args, **kw)

    def unlink(self, original: Any, path: Any, **options: Any) -> None:
        if self.absolute(path):
            self.remove(original, path)
        else:
            original(path, **options)

    def remove(self, _: Any, path: Any, *__: Any, **options: Any) -> None:
        if not exists(self.for_reading(path)) and not options.get("ignore_errors"):
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), path)
        whole = self.absolute(path)
        doomed = self.mirror + whole if whole else os.fsdecode(path)
        if exists(doomed):  # it is moved aside, which serves for a file and for a tree
            self.rename(doomed, os.path.join(tempfile.mkdtemp(dir=self.folder), "removed"))
        if whole and exists(whole):
            self.removed.add(whole)

    def move(self, _: Any, source: Any, target: Any, **__: Any) -> None:
        self.rename(self.for_writing(source, True), self.for_writing(target))
        if (whole := self.absolute(source)) and exists(whole):
            self.removed.add(whole)

    rename = staticmethod(os.replace)

    def link(self, _: Any, source: Any, target: Any, **__: Any) -> None:
        """A copy, since writing through a link would reach the user's file."""
        whole = os.path.join(os.path.dirname(os.fsdecode(target)), os.fsdecode(source))
        found = next((each for each in (whole, source) if os.path.isfile(each)), None)
        if found:
            shutil.copyfile(found, target)

    def scan(self, original: Any, path: Any = ".") -> Any:
        whole = self.absolute(path)
        if not whole or not (exists(self.mirror + whole) or self.removed):
            return original(path)
        entries = {}
        if exists(self.mirror + whole):
            entries = {each.name: each for each in original(self.mirror + whole)}
        if not self.is_removed(whole) and exists(whole):
            for each in original(path):
                is_hidden = self.is_removed(os.path.join(whole, os.fsdecode(each.name)))
                if not is_hidden and (each.name not in entries or each.is_dir()):
                    entries[each.name] = each
        elif not exists(self.mirror + whole):
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), path)
        return Listing(list(entries.values()))

    def install(self) -> None:
        tempfile.tempdir = os.environ["TMPDIR"] = tempfile.mkdtemp(dir=self.folder)
        sys.dont_write_bytecode = True
        if not restrict_writes([*self.writable, "/dev"]):
            sys.addaudithook(refuse_launches)
        symlink = os.symlink

        def link(original: Any, source: Any, target: Any, *_: Any, **options: Any) -> None:
            is_cached = not self.absolute(target) and not str(target).startswith(self.folder)
            symlink(source, target) if is_cached else self.link(original, source, target)

        replacements: dict[tuple[str, ...], Callable[..., Any]] = {
            ("open",): self.open_descriptor,
            ("stat", "lstat", "access", "chdir"): self.reading,
            ("mkdir", "chmod", "chown", "utime", "truncate"): self.writing,
            ("remove", "unlink", "rmdir"): self.unlink,
            ("rename", "replace"): self.move,
            ("link", "symlink"): link,
            ("scandir",): self.scan,
            ("listdir",): lambda _, path=".": [each.name for each in os.scandir(path or ".")],
        }
        for names, replacement in replacements.items():
            for name in names:
                patch(os, name, replacement)
        patch(shutil, "rmtree", self.remove)
        patch(builtins, "open", self.open)
        io.open = builtins.open


def refuse_launches(event: str, _: Any) -> None:
    if event in LAUNCHES:
        raise PermissionError("another program could change files, so none is run while tracing")


def restrict_writes(folders: list[str]) -> bool:
    """Whether the kernel now confines this process, and all that it starts, to the folders."""
    if sys.platform != "linux":
        return False
    libc = ctypes.CDLL(None)
    version = libc.syscall(CREATE_RULESET, None, 0, 1)
    if version < 1:
        return False
    rights = RIGHTS[min(version, max(RIGHTS))]
    rules = libc.syscall(CREATE_RULESET, struct.pack("Q", rights), 8, 0)
    for folder in folders:
        descriptor = os.open(folder, os.O_PATH)
        libc.syscall(ADD_RULE, rules, 1, struct.pack("=Qi", rights, descriptor), 0)
        os.close(descriptor)
    libc.prctl(NO_NEW_PRIVILEGES, 1, 0, 0, 0)
    return bool(libc.syscall(RESTRICT_SELF, rules, 0) == 0)
