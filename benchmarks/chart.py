"""Draws docs/speed.png from the first table in docs/performance.md."""

from pathlib import Path

from matplotlib.figure import Figure

DOCS = Path(__file__).parents[1] / "docs"

text = (DOCS / "performance.md").read_text("utf-8")
header, _, *rows = (
    line.strip("| ").split(" | ") for line in text[text.index("| work |") :].splitlines()[:7]
)
names = header[1:]

figure = Figure((12, 2.6), layout="constrained")
for axes, (work, *cells) in zip(figure.subplots(1, len(rows), sharey=True), rows, strict=True):
    rates = [1e6 / float(cell.split()[0].replace(",", "")) for cell in cells]
    bars = axes.barh(names, rates, color=["C0" if "dualfit" in name else "0.7" for name in names])
    axes.bar_label(bars, [f"{rate:,.0f}" for rate in rates], padding=3, fontsize=9)
    axes.set(xticks=[], xlim=(0, 1.35 * max(rates)))
    axes.set_title(work.replace(", ", "\n", 1), fontsize=10, loc="left")
    axes.tick_params(left=False)
    axes.spines[["top", "right", "bottom"]].set_visible(False)
axes.invert_yaxis()
figure.suptitle("Training steps a second, on two CPU cores (longer is better)")
figure.savefig(DOCS / "speed.png", dpi=110)
