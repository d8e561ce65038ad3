"""The step's variables, which let go of each tensor where Python did.

A value's name follows from where it was made, so every trip of a loop reads alike. If the last
trip's value is still alive by then, it moves to `old_NAME`; if older ones are, they are in a list.
"""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from .._torch.graph import Kind, Statement, Value, values_in
from .._torch.text import Constant, Line, joined, unique


def default_name(statement: Statement, value: Value) -> str:
    if value.kind is not Kind.TENSOR:
        return "size"
    return "data" if statement.name == "torch.empty" else "y"


@dataclass
class Source:
    """The values of one variable, or of one place, with the first and last statement of each."""

    wanted: str
    values: list[Value]
    spans: list[tuple[int, int]]

    def overlaps(self, other: "Source") -> bool:
        ends, starts = [-1, -1], [-1, -1]
        marked = [(*span, side) for side, each in enumerate((self, other)) for span in each.spans]
        for start, end, side in sorted(marked):
            if ends[1 - side] > start or starts[1 - side] == start:
                return True
            starts[side], ends[side] = start, max(ends[side], end)
        return False

    def piles_up(self) -> bool:
        later = zip(self.spans, self.spans[2:], strict=False)
        return any(end > start for (_, end), (start, _) in later)


class Variables:
    def __init__(
        self,
        statements: list[Statement],
        ends: dict[Value, int],
        holders: Mapping[Value, Any],
        names: dict[Value, Line],
        reserved: set[str],
    ) -> None:
        """`ends` has the index of the statement after which each value is dropped, if it is."""
        self.names = names
        self.reserved = reserved
        self.chosen: dict[Any, str] = {}
        self.stems: dict[Value, str] = {}
        self.held: dict[str, Value] = {}
        self.list_of: dict[Value, str] = {}
        self.lists: dict[str, list[Value]] = {}
        sources: dict[Any, Source] = {}
        previous, ordinal = None, 0
        for index, statement in enumerate(statements):
            results, site = values_in(statement.results), (statement.place, statement.name)
            previous, ordinal = site, ordinal + 1 if site == previous else 0
            if results == [statement.results] and ends.get(results[0]) == index:
                continue
            for position, value in enumerate(results):
                name = value.name if value.name != "_" else None
                key = (site, name) if name else (site, ordinal, position)
                source = Source(name or default_name(statement, value), [], [])
                source = sources.setdefault(holders.get(value, key), source)
                source.values.append(value)
                source.spans.append((index, ends.get(value, len(statements))))
        self.share_names(list(sources.values()))

    def share_names(self, sources: list[Source]) -> None:
        """Variables of one name in Python have one here, if they are never alive together."""
        sharers: dict[str, list[Source]] = defaultdict(list)
        for source in sources:
            for number in itertools.count():
                stem = self.name_for((source.wanted, number), source.wanted)
                if not any(map(source.overlaps, sharers[stem])):
                    break
            sharers[stem].append(source)
            self.stems |= dict.fromkeys(source.values, stem)
            if source.piles_up():
                name = self.name_for(id(source), f"{stem}_list")
                self.lists[name] = []
                self.list_of |= dict.fromkeys(source.values, name)

    def name_for(self, key: Any, wanted: str) -> str:
        if key not in self.chosen:
            self.chosen[key] = unique(wanted, self.reserved)
            self.reserved.add(self.chosen[key])
        return self.chosen[key]

    def make_room(self, results: Any, dying: list[Value]) -> Iterator[tuple[str, str]]:
        for value in values_in(results):
            stem = self.stems.get(value, "")
            old = self.held.get(stem)
            if not old or old in dying or old in self.list_of:
                continue
            spares = (
                self.name_for(("old", stem, n), f"old_{stem}") for n in range(len(self.held) + 1)
            )
            spare = next(each for each in spares if each not in self.held)
            self.held[spare], self.names[old] = self.held.pop(stem), (spare,)
            yield spare, stem

    def assign(self, results: Any, is_nested: bool = False) -> Line:
        if isinstance(results, (list, tuple)):
            line = joined(self.assign(each, True) for each in results)
            line += (",",) * (len(results) == 1)
            return ("(", *line, ")") if is_nested else line
        if results is None:
            return (self.name_for(None, "unused"),)
        stem = self.stems[results]
        old, self.held[stem], self.names[results] = self.held.get(stem), results, (stem,)
        if old in self.list_of:
            self.index(self.list_of[old])
        return (stem,)

    def index(self, name: str) -> None:
        for position, value in enumerate(self.lists[name]):
            if self.held.get(self.stems[value]) is not value:
                self.names[value] = (name, "[", Constant(str(position), "index"), "]")

    def appended(self, results: Any) -> Iterator[Line]:
        for value in values_in(results):
            if name := self.list_of.get(value):
                self.lists[name].append(value)
                yield (f"{name}.append({self.stems[value]})",)

    def drop(self, dying: list[Value]) -> list[str]:
        names = [name for name, value in self.held.items() if value in dying]
        for name in names:
            del self.held[name]
        return names

    def shortened(self, dying: list[Value]) -> Iterator[Line]:
        for name in dict.fromkeys(self.list_of[each] for each in dying if each in self.list_of):
            members = self.lists[name]
            left = self.lists[name] = [each for each in members if each not in dying]
            self.index(name)
            if left and left == members[-len(left) :]:
                yield (f"{name} = {name}[-{len(left)}:]",)
            else:
                yield (f"{name} = [{', '.join(f'{name}[{members.index(x)}]' for x in left)}]",)
