"""What `diagnose` returns."""

import dataclasses
import textwrap

from dualfit.display.progress import printable
from dualfit.display.reports import Report
from dualfit.porting.findings import Finding


@dataclasses.dataclass(repr=False)
class Diagnosis:
    """How a port differs from its Keras model. It prints as a report.

    `first_divergence` is the step, counted from 1, at which copies of the two parted, and `layer`
    is where; both are None if they did not.
    """

    findings: list[Finding]
    first_divergence: int | None
    layer: str | None
    notes: list[str]

    @property
    def agree(self) -> bool:
        """Whether the port is faithful."""
        return not self.findings

    def __repr__(self) -> str:
        def wrap(text: str, first: str = "") -> str:
            margin = " " * len(first)
            return textwrap.fill(
                printable(text), 100, initial_indent=first, subsequent_indent=margin
            )

        entries = [
            f"{wrap(f'[{f.kind}] {f.what}', f'{number}. ')}\n     {printable(f.fix)}"
            for number, f in enumerate(self.findings, 1)
        ]
        return "\n\n".join([self._title, *entries, "\n".join(map(wrap, self.notes))])

    def _repr_html_(self) -> str:
        rows = [(finding.kind, finding.what, finding.fix) for finding in self.findings]
        return Report(
            self._title, ("Kind", "Difference", "Fix"), rows, "lll", self.notes
        )._repr_html_()

    @property
    def _title(self) -> str:
        count = len(self.findings)
        if self.agree:
            return "The port is faithful: no differences found."
        return "1 difference:" if count == 1 else f"{count} differences, the most serious first:"
