#!/usr/bin/env python3
"""Checks what may know of what, and prints each violation. docs/architecture.md has the rules."""

import argparse
import ast
import re
import sys
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

Graph = dict[str, set[str]]

LIBRARY = re.compile(r"^willfit_library\(([^)]+)\)", re.MULTILINE)
INCLUDE = re.compile(r'\s*#\s*include\s*["<]([^">]+)')
ANTLR_HEADER = re.compile(r"antlr|^Willfit(Lexer|Parser)\.h$")
OTHER_TEST_FOLDERS = ("tools", "EndToEnd", "oracle", "support")


def cycle_in(graph: Graph) -> Iterator[str]:
    try:
        TopologicalSorter({name: sorted(graph[name]) for name in sorted(graph)}).prepare()
    except CycleError as error:
        yield " -> ".join(reversed(error.args[1]))


def reachable(graph: Graph, start: str) -> set[str]:
    found: set[str] = set()
    pending = {start}
    while pending:
        found |= pending
        pending = {each for name in pending for each in graph.get(name, ())} - found
    return found


def folders_in(parent: Path) -> set[str]:
    return {path.name for path in parent.iterdir() if path.is_dir() and path.name != "__pycache__"}


def check_includes(root: Path, links: Graph) -> Iterator[str]:
    for cycle in cycle_in(links):
        yield f"lib/CMakeLists.txt: libraries link in a cycle: {cycle}"
    folders = folders_in(root / "lib")
    for library in sorted(folders):
        if library not in links:
            yield f"lib/{library}: it has no line in lib/CMakeLists.txt"
            continue
        forbidden = folders - reachable(links, library)
        for path in sorted((root / "lib" / library).rglob("*")):
            lines = path.read_text().splitlines() if path.is_file() else []
            for number, line in enumerate(lines, 1):
                if not (include := INCLUDE.match(line)):
                    continue
                place, header = f"{path.relative_to(root)}:{number}", include[1]
                if ".." in header:
                    yield f"{place}: `{header}` is not a path from lib/"
                elif (other := header.split("/")[0]) in forbidden:
                    yield f"{place}: {library} includes `{header}`, but does not link {other}"
                elif ANTLR_HEADER.search(header) and library != "Syntax":
                    yield f"{place}: only Syntax may see ANTLR"


def imported_by(path: Path, package: str, modules: set[str]) -> Iterator[str]:
    """An import inside a function or under `TYPE_CHECKING` counts like any other."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            source = resolve_name("." * node.level + (node.module or ""), package)
            for alias in node.names:
                yield inner if (inner := f"{source}.{alias.name}") in modules else source


def check_imports(root: Path) -> Iterator[str]:
    """The package's modules import one another by dotted names, and scripts their neighbours."""
    package_root = root / "tools" / "python"
    script_folders = {
        path.parent
        for top in (".ci", "test", "tools")
        for path in (root / top).rglob("*.py")
        if package_root not in path.parents and "node_modules" not in path.parts
    }
    groups = {folder: list(folder.glob("*.py")) for folder in script_folders}
    groups[package_root] = list(package_root.glob("willfit/**/*.py"))
    for folder, paths in sorted(groups.items()):
        parts = {path: path.relative_to(folder).with_suffix("").parts for path in paths}
        names = {path: ".".join(parts[path]).removesuffix(".__init__") for path in paths}
        modules = set(names.values())
        # A script that imports its own name means the installed package of that name.
        graph = {
            name: set(imported_by(path, ".".join(parts[path][:-1]), modules)) - {name}
            for path, name in names.items()
        }
        for cycle in cycle_in(graph):
            yield f"{folder.relative_to(root)}: modules import in a cycle: {cycle}"


def check_tests(root: Path, links: Graph) -> Iterator[str]:
    for name in sorted(folders_in(root / "test") - {*links, *OTHER_TEST_FOLDERS}):
        yield f"test/{name}: it is neither a library nor one of {', '.join(OTHER_TEST_FOLDERS)}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", nargs="?", type=Path, default=Path(__file__).resolve().parents[1])
    root = parser.parse_args().root
    lines = LIBRARY.findall((root / "lib" / "CMakeLists.txt").read_text())
    links = {name: set(linked) for name, *linked in map(str.split, lines)}
    violations = [*check_includes(root, links), *check_imports(root), *check_tests(root, links)]
    for violation in violations:
        print(violation)
    return 1 if violations else 0


if __name__ == "__main__":
    sys.exit(main())
