"""Turns the numbers that differ between runs at different sizes into formulas."""

import math
import re
from dataclasses import dataclass, field

from .._torch.generalize import formula

NUMBER = re.compile(r"(?<![\w.])(\d+(?:\.\d+)?(?:e[-+]?\d+)?)(?![\w.])")
# For each symbol, what a number is at each of its other sizes.
Points = dict[str, dict[int, int]]
# A count of samples that is rounded down to whole batches differs by less than this.
ROUNDING = 0.01
# Samples may be laid out in rows of so many.
WIDTHS = (8, 4, 2)


def skeleton(text: str) -> list[str]:
    return NUMBER.split(text)[::2]


@dataclass
class Fitter:
    sizes: dict[str, int]
    # The lines that have a number which fits no formula.
    misfits: list[str] = field(default_factory=list)

    def exact(self, number: int, points: Points) -> str | None:
        varying = {name: found for name, found in points.items() if {*found.values()} - {number}}
        if not varying:
            return str(number)
        if text := formula(number, self.sizes, varying):
            return text
        (name, found), *others = varying.items()
        if others or len(found) < 2:
            return None
        # The length of data that is cut into so many rows.
        pairs = {self.sizes[name]: number, **found}.items()
        whole = max(size * each for size, each in pairs)
        if all(whole // size == each for size, each in pairs):
            return f"{whole} // {name}"
        for width in WIDTHS:
            rows = {size: -(-size // width) for size, _ in pairs}
            counted = {rows[size]: each for size, each in pairs}
            if len(counted) == len(pairs):
                start = rows[self.sizes[name]]
                del counted[start]
                if text := formula(number, {name: start}, {name: counted}):
                    return text.replace(name, f"(({name} + {width - 1}) // {width})")
        most = max(number, *found.values())
        return str(most) if min(number, *found.values()) >= (1 - ROUNDING) * most else None

    def envelope(self, number: int, points: Points) -> str:
        """No less than any that was seen, and rising with the batch if they all did."""
        most = max([number, *(each for found in points.values() for each in found.values())])
        pairs = sorted({self.sizes.get("batch", 1): number, **points.get("batch", {})}.items())
        (first_size, first), (last_size, last) = pairs[0], pairs[-1]
        if last <= first * math.sqrt(last_size / first_size):
            return str(most)
        return f"{max(math.ceil(each / size) for size, each in pairs)} * batch"

    def fit(self, text: str, others: dict[str, dict[int, str]]) -> str:
        parts = NUMBER.split(text)
        split = {
            name: {size: NUMBER.split(each) for size, each in texts.items()}
            for name, texts in others.items()
        }
        for index in range(1, len(parts), 2):
            seen = {n: {size: x[index] for size, x in found.items()} for n, found in split.items()}
            words = [parts[index], *(each for found in seen.values() for each in found.values())]
            if len(set(words)) == 1 or not all(map(str.isdecimal, words)):
                continue  # a real number is a scale, which has no bearing on memory
            number = int(parts[index])
            points = {n: {size: int(x) for size, x in found.items()} for n, found in seen.items()}
            if not (fitted := self.exact(number, points)):
                fitted = self.envelope(number, points)
                self.misfits.append("".join(parts[index:]).partition("\n")[0])
            opens, closes = parts[index - 1].rstrip()[-1:], parts[index + 1][:1]
            is_alone = opens in "([,:=" and closes in ")],:"
            parts[index] = fitted if is_alone or " " not in fitted else f"({fitted})"
        return "".join(parts)

    def line_through(self, number: int, points: Points) -> str:
        """For bytes, which need not fit exactly."""
        terms, rest = [], number
        for name, found in points.items():
            slopes = [(each - number) / (size - self.sizes[name]) for size, each in found.items()]
            if (slope := round(max(slopes, default=0))) > 0:
                terms.append(f"{slope} * {name}")
                rest -= slope * self.sizes[name]
        return " + ".join([*terms, *[str(rest)] * (rest > 0)])
