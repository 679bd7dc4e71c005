"""How a number is printed, and how a table becomes LaTeX. A user's names stay plain text in it."""

from __future__ import annotations

import math
import re
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pandas as pd

_LATEX_ESCAPES = {character: f"\\{character}" for character in "&%$#_{}"} | {
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"},
    **{"<": "$<$", ">": "$>$", "[": "{[}", "]": "{]}", "*": "{*}", "\n": " ", '"': "''"},
    **{"−": "$-$", "–": "--", "±": r"$\pm$", "∞": r"$\infty$", "η": r"$\eta$", "²": "$^2$"},
}
_NUMBER = re.compile(r"(\(|< )?[−+-]?\d[\d,.]*%?\)?( |$)")
_TWO_SIDES = re.compile(r" \+([\d.]+)/\$-\$([\d.]+)")
"""The two sides of an interval, " +0.10/−0.50", once they are escaped."""


def decimal(value: float | None, digits: int = 2, sign: str = "") -> str:
    """A number for print, with a true minus sign. A missing one is a dash."""
    if value is None or math.isnan(value):
        return "–"
    return f"{value:{sign}z,.{digits}f}".replace("-", "−").replace("inf", "∞")


def latex(
    table: pd.DataFrame,
    notes: Sequence[str] = (),
    bold: Collection[tuple[int, int]] = (),
    grouped_by: Sequence[str] = (),
) -> str:
    """A table of text as LaTeX, for the booktabs package.

    A column of sentences wraps, and one of numbers is aligned on the right.

    Args:
        table: The cells.
        notes: Sentences for a paragraph below the `tabular`.
        bold: The row and the column of each bold cell.
        grouped_by: Columns whose values become a heading above their rows, which makes the table narrower.
    """
    shown = [x for x, name in enumerate(table.columns) if name not in grouped_by]

    def line(cells: Sequence[str], y: int = -1) -> str:
        texts = (rf"\textbf{{{_escaped(cells[x])}}}" if (y, x) in bold else _escaped(cells[x]) for x in shown)
        return " & ".join(texts) + r" \\"

    layout = "".join(_alignment(list(table.iloc[:, x])) for x in shown)
    lines = [f"\\begin{{tabular}}{{{layout}}}", r"\toprule", line(list(table.columns)), r"\midrule"]
    heading = ""
    for y, cells in enumerate(table.to_numpy()):
        above, heading = heading, ", ".join(table[name].iloc[y] for name in grouped_by)
        if heading != above:
            lines += [r"\addlinespace"] if y else []
            lines.append(rf"\multicolumn{{{len(shown)}}}{{l}}{{\textit{{{_escaped(heading)}}}}} \\")
        lines.append(line(cells, y))
    lines += [r"\bottomrule", r"\end{tabular}"]
    if notes:
        lines += [r"\par\smallskip\noindent\parbox{\linewidth}{\footnotesize\raggedright", *map(_escaped, notes), "}"]
    return "\n".join(lines)


def _escaped(text: str) -> str:
    return _TWO_SIDES.sub(r"$^{+\1}_{-\2}$", text.translate(str.maketrans(_LATEX_ESCAPES)))


def _alignment(column: Sequence[str]) -> str:
    if any(len(cell) > 40 for cell in column):
        return r"p{0.25\linewidth}"
    numbers = sum(bool(_NUMBER.match(cell)) for cell in column)
    return "r" if 2 * numbers > sum(cell not in ("", "-", "–") for cell in column) else "l"
