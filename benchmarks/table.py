"""A benchmark's results, for the terminal, for Markdown and for JSON."""

from collections.abc import Mapping
from dataclasses import dataclass

Cell = float | int | str


@dataclass(frozen=True)
class Table:
    """Named rows of named cells, which print as aligned text."""

    title: str
    rows: Mapping[str, Mapping[str, Cell]]
    digits: int = 1

    def __str__(self) -> str:
        columns = list(dict.fromkeys(column for row in self.rows.values() for column in row))
        lines = [["", *columns]]
        lines += [
            [name, *(self._text(row.get(c, "")) for c in columns)]
            for name, row in self.rows.items()
        ]
        first, *widths = (max(3, *map(len, cells)) for cells in zip(*lines, strict=True))
        lines.insert(1, ["-" * first, *("-" * (width - 1) + ":" for width in widths)])
        body = (
            " | ".join([name.ljust(first), *map(str.rjust, cells, widths, strict=True)])
            for name, *cells in lines
        )
        return f"{self.title}\n\n" + "".join(f"| {line} |\n" for line in body)

    def _text(self, cell: Cell) -> str:
        return f"{cell:.{self.digits}f}" if isinstance(cell, float) else str(cell)
