"""Tables for the terminal and for notebooks, in which users' text stays text."""

import html
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from dualfit.display.progress import printable


@dataclass
class Report:
    """A title, a table, and notes below it. `align` has an l or an r for each column."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[object]]
    align: str
    notes: Sequence[str] = ()

    def text(self, width: int = 100) -> str:
        """Lay the report out as plain text."""
        from rich import box  # here, to keep `import dualfit` quick
        from rich.console import Console
        from rich.table import Table

        console = Console(
            width=width, color_system=None, force_jupyter=False, markup=False, emoji=False
        )
        rule = box.Box("    \n    \n -- \n    \n    \n    \n    \n    \n", ascii=True)
        table = Table(box=rule, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
        for name, side in zip(self.header, self.align, strict=True):
            justify: Any = {"l": "left", "r": "right"}[side]
            table.add_column(printable(name), justify=justify, overflow="fold")
        for row in self.rows:
            table.add_row(*map(printable, row))
        with console.capture() as captured:
            if self.title:
                console.print(printable(self.title))
            if self.rows:
                console.print(table)
            for note in self.notes:
                console.print(printable(note))
        return "\n".join(line.rstrip() for line in captured.get().splitlines())

    def __repr__(self) -> str:
        return self.text()

    def _repr_html_(self) -> str:
        # The classes keep a notebook from reading dollar signs as mathematics.
        return f'<div class="tex2jax_ignore mathjax_ignore">{self.html()}</div>'

    def html(self) -> str:
        """Lay the report out as HTML."""

        def line(tag: str, cells: Sequence[object]) -> str:
            sides = ({"l": "left", "r": "right"}[side] for side in self.align)
            parts = (
                f'<{tag} style="text-align: {side}">{html.escape(str(cell))}</{tag}>'
                for cell, side in zip(cells, sides, strict=True)
            )
            return f"<tr>{''.join(parts)}</tr>"

        body = "".join(line("td", row) for row in self.rows)
        table = f"<table><thead>{line('th', self.header)}</thead><tbody>{body}</tbody></table>"
        notes = "".join(f"<p>{html.escape(note)}</p>" for note in self.notes)
        title = f"<p><b>{html.escape(self.title)}</b></p>" if self.title else ""
        return f"{title}{table if self.rows else ''}{notes}"
