"""A study as one page of HTML, which needs nothing beside it and runs no script."""

import base64
import html
import io
import warnings
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from dualfit.display import plots
from dualfit.display.progress import printable
from dualfit.display.reports import Report
from dualfit.saving.files import replacing
from dualfit.tables.scoring import pictures, report
from dualfit.tables.scoring.figure import figure
from dualfit.tables.scoring.main_effects import main_effects
from dualfit.tables.scoring.study import Study

MAX_BARS, MAX_EFFECTS = 20, 6

_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1c2430; background: #fff; }
main { max-width: 60rem; margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere; }
h2 { margin-top: 2.5rem; border-bottom: 1px solid #d5dae1; }
table { margin-bottom: 1rem; border-collapse: collapse; font-variant-numeric: tabular-nums; }
th, td { padding: 0.15rem 0.9rem 0.15rem 0; }
th { border-bottom: 1px solid #d5dae1; }
figure { margin: 1rem 0; }
figcaption { font-weight: 600; }
img { max-width: 100%; }
.bar { height: 0.8rem; background: #1f77b4; }
.grid { display: grid; grid-template-columns: repeat(auto-fill, minmax(18rem, 1fr)); gap: 0 1rem; }
"""


def write(study: Study, source: str, path: Path) -> None:
    """Write the page for the table in a file of some name."""
    title = _text(f"{', '.join(study.data.target.names)}, from {source}")
    sections = {
        "": _reports(report.results(study)),
        "The fit": _fit(study),
        "Which columns matter": _importances(study),
        "The main effects": _main_effects(study),
        "The table": _reports(report.details(study)),
    }
    body = "".join(
        f"<h2>{heading}</h2>\n{content}\n" if heading else content
        for heading, content in sections.items()
        if content
    )
    page = f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
  content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>{title}</title>
<style>{_STYLE}</style>
<main>
<h1>{title}</h1>
{body}</main>
</html>
"""
    with replacing(path) as draft:
        draft.write_text(page, encoding="utf-8")


def _text(text: str) -> str:
    return html.escape(printable(text))


def _reports(parts: list[Report]) -> str:
    return "\n".join(part.html() for part in parts)


def _picture(drawn: Figure, caption: str) -> str:
    """As an image, an SVG can run nothing; and its text is the browser's, in any script."""
    content = io.BytesIO()
    with (
        matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "dualfit"}),
        warnings.catch_warnings(),
    ):
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        drawn.savefig(content, format="svg", metadata={"Date": None})
    source = f"data:image/svg+xml;base64,{base64.b64encode(content.getvalue()).decode()}"
    caption = _text(caption)
    return (
        f'<figure><figcaption>{caption}</figcaption><img alt="{caption}" src="{source}"></figure>'
    )


def _fit(study: Study) -> str:
    if not study.evaluations:
        return ""
    drawn = [_picture(figure(study, plots), "Predictions beside the truth")]
    for evaluation in study.evaluations:
        if evaluation.split.kind == "time":
            assert evaluation.split.column is not None
            caption = f"Over {evaluation.split.column.name}"
            drawn.append(
                _picture(pictures.over_time(study, evaluation, evaluation.split.column), caption)
            )
    return "\n".join(drawn)


def _importances(study: Study) -> str:
    shares = [pair for pair in study.importances.items() if pair[1] >= report.LEAST_SHARE]
    if not shares or not study.evaluations:
        return ""
    rows = "".join(
        f'<tr><td>{_text(name)}</td><td style="text-align: right">{share:.0%}</td>'
        f'<td><div class="bar" style="width: {20 * share / shares[0][1]:.1f}rem"></div></td></tr>'
        for name, share in shares[:MAX_BARS]
    )
    return (
        "<p>Each column's share of how much worse held-out predictions get when it is shuffled. "
        f"Columns that say the same thing share the credit.</p>\n<table>{rows}</table>"
    )


def _main_effects(study: Study) -> str:
    names = [name for name, share in study.importances.items() if share >= report.LEAST_SHARE]
    effects = (own for name in names[:MAX_EFFECTS] for own in main_effects(study, name))
    drawn = "\n".join(_picture(pictures.of_effect(study, own), own.column.name) for own in effects)
    return drawn and (
        "<p>The mean prediction as one column changes, with the others left as they are. It shows "
        f'what the model does, not what causes what.</p>\n<div class="grid">{drawn}</div>'
    )
