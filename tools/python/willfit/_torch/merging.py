"""Merging texts that are mostly alike: the modes of one instance, and the instances of one class.

Lines are only ever put under conditions, in their order, so a merge is right however it aligns.
"""

import difflib
import itertools
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from .folding import INTEGER, substitute
from .text import Constant, Line, block, constants, template, unique

# Below this, that one size is a multiple of another is as likely a coincidence.
SMALLEST_RELATED_SIZE = 16
# The conditions under which a body is run, from the widest to the narrowest.
Case = tuple[str, ...]


def opcodes(
    first: Sequence[Any], second: Sequence[Any]
) -> Sequence[tuple[str, int, int, int, int]]:
    return difflib.SequenceMatcher(None, first, second, autojunk=False).get_opcodes()


def choose_lines(condition: str, chosen: list[Line], otherwise: list[Line]) -> list[Line]:
    if chosen == otherwise:
        return chosen
    merged: list[Line] = []
    for kind, i, j, k, m in opcodes(list(map(template, chosen)), list(map(template, otherwise))):
        if kind == "equal":
            pairs = zip(chosen[i:j], otherwise[k:m], strict=True)
            merged += [choose_constants(condition, *pair) for pair in pairs]
        elif kind == "insert":
            opposite = f"not ({condition})" if " and " in condition else f"not {condition}"
            merged.append(block((f"if {opposite}",), otherwise[k:m]))
        else:
            merged.append(block((f"if {condition}",), chosen[i:j], otherwise[k:m]))
    return merged


def choose_case(cases: dict[Case, list[Line]]) -> list[Line]:
    """Conditions at one level are tried in order, but `True` last; the last is taken to hold."""
    if () in cases:
        return cases[()]
    groups: dict[str, dict[Case, list[Line]]] = {}
    for case in sorted(cases, key=lambda each: each[0] == "True"):
        groups.setdefault(case[0], {})[case[1:]] = cases[case]
    *earlier, last = groups
    merged = choose_case(groups[last])
    for condition in reversed(earlier):
        merged = choose_lines(condition, choose_case(groups[condition]), merged)
    return merged


def choose_constants(condition: str, chosen: Line, otherwise: Line) -> Line:
    choices: dict[int, Line] = {}
    for column, (a, b) in enumerate(zip(constants(chosen), constants(otherwise), strict=True)):
        if (a.text, b.text, condition) == ("True", "False", "training"):
            choices[column] = (condition,)
        elif a.text != b.text:
            choices[column] = ("(", a, f" if {condition} else ", b, ")")
    return substitute(chosen, choices)


@dataclass
class Slot:
    """One line of a model, as each instance that has it wrote it."""

    shape: str
    lines: dict[int, Line]


def likeness(slots: list[Slot], lines: list[Line]) -> float:
    shared = Counter(each.shape for each in slots) & Counter(map(template, lines))
    return shared.total() / max(len(lines), 1)


def align(slots: list[Slot], instance: int, lines: list[Line]) -> None:
    shapes = list(map(template, lines))
    merged: list[Slot] = []
    for kind, i, j, k, m in opcodes([each.shape for each in slots], shapes):
        merged += slots[i:j]
        if kind == "equal":
            for slot, line in zip(slots[i:j], lines[k:m], strict=True):
                slot.lines[instance] = line
        else:
            merged += [Slot(shapes[index], {instance: lines[index]}) for index in range(k, m)]
    slots[:] = merged


@dataclass
class Hyperparameter:
    name: str
    # As source text, for each instance that needs it.
    values: dict[int, str]
    default: str | None


class Hyperparameters:
    """Finds what differs between the instances of a model."""

    def __init__(self, modules: Sequence[Any], taken: Collection[str]) -> None:
        self.modules = modules
        self.taken = taken
        self.found: list[Hyperparameter] = []

    def add(self, hint: str, values: dict[int, str], default: str | None) -> str:
        name = unique(hint, self.taken, [each.name for each in self.found])
        self.found.append(Hyperparameter(name, values, default))
        return name

    def attribute_for(self, values: dict[int, str]) -> str | None:
        """The module's own name for it."""
        for name in vars(self.modules[next(iter(values))]):
            held = (vars(self.modules[index]).get(name) for index in values)
            texts = [repr(each) if isinstance(each, (int, float)) else None for each in held]
            if texts == list(values.values()) and not name.startswith("_"):
                return "width" if name == "dim" else name
        return None

    def express(self, values: dict[int, str], like: Constant) -> str:
        for known in self.found:
            if values.items() <= known.values.items():
                return known.name
        for known in self.found:
            pairs = [(text, known.values.get(index, "")) for index, text in values.items()]
            if all(
                INTEGER.fullmatch(text) and int(text) >= SMALLEST_RELATED_SIZE
                for pair in pairs
                for text in pair
            ):
                ratios = {divmod(int(ours), int(theirs)) for ours, theirs in pairs}
                if len(ratios) == 1 and not (ratio := ratios.pop())[1]:
                    return f"({ratio[0]} * {known.name})"
                offsets = {int(ours) - int(theirs) for ours, theirs in pairs}
                if len(offsets) == 1 and like.hint == known.name and min(offsets) > 0:
                    return f"({known.name} + {min(offsets)})"
        default = like.default or (None if len(values) == len(self.modules) else "None")
        return self.add(self.attribute_for(values) or like.hint, values, default)

    def fill(self, slot: Slot) -> Line:
        line = next(iter(slot.lines.values()))
        replacements: dict[int, Line] = {}
        for index, column in enumerate(zip(*map(constants, slot.lines.values()), strict=True)):
            values = {
                instance: each.text for instance, each in zip(slot.lines, column, strict=True)
            }
            if len(set(values.values())) > 1:
                replacements[index] = (self.express(values, column[0]),)
        return substitute(line, replacements)

    def flag(self, instances: Collection[int], first: Slot) -> str:
        values = {index: str(index in instances) for index in range(len(self.modules))}
        opposite = {index: str(index not in instances) for index in values}
        for known in self.found:
            if known.values in (values, opposite):
                return known.name if known.values == values else f"not {known.name}"
        keyword, _, rest = first.shape.partition(" ")
        is_declaration = keyword in ("layer", "param", "buffer")
        hint = f"has_{rest.split()[0].rstrip(':')}" if is_declaration else "variant"
        return self.add(hint, values, Counter(values.values()).most_common(1)[0][0])

    def write(self, slots: list[Slot]) -> Iterator[Line]:
        everyone = set(range(len(self.modules)))
        runs = [
            (who, list(run)) for who, run in itertools.groupby(slots, lambda each: set(each.lines))
        ]
        while runs:
            who, run = runs.pop(0)
            lines = list(map(self.fill, run))
            if who == everyone:
                yield from lines
                continue
            head = (f"if {self.flag(who, run[0])}",)
            has_else = runs and runs[0][0] == everyone - who
            yield block(head, lines, list(map(self.fill, runs.pop(0)[1])) if has_else else ())

    def signature(self) -> str:
        ordered = sorted(self.found, key=lambda each: each.default is not None)
        texts = [
            each.name if each.default is None else f"{each.name}={each.default}" for each in ordered
        ]
        return f"({', '.join(texts)})" if texts else ""

    def arguments(self, instance: int) -> Line:
        return tuple(
            Constant(
                each.values.get(instance, each.default or ""), each.name, each.name, each.default
            )
            for each in self.found
        )
