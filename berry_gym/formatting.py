"""How a number is printed, and how a table becomes LaTeX. A user's names stay plain text in it."""

from __future__ import annotations

import math
import re
from collections.abc import Collection, Iterable, Sequence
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


def latex(table: pd.DataFrame, notes: Sequence[str] = (), bold: Collection[tuple[int, int]] = ()) -> str:
    """A table of text as LaTeX, for the booktabs package, with `notes` at its foot.

    A column of sentences wraps, and one of numbers is aligned on the right.
    `bold` has the row and the column of each bold cell.
    """

    def escaped(text: str) -> str:
        return _TWO_SIDES.sub(r"$^{+\1}_{-\2}$", text.translate(str.maketrans(_LATEX_ESCAPES)))

    def line(cells: Iterable[str], y: int = -1) -> str:
        texts = (rf"\textbf{{{escaped(cell)}}}" if (y, x) in bold else escaped(cell) for x, cell in enumerate(cells))
        return " & ".join(texts) + r" \\"

    foot = [rf"\multicolumn{{{table.shape[1]}}}{{p{{0.9\linewidth}}}}{{{escaped(note)}}} \\" for note in notes]
    layout = "".join(_alignment(list(column)) for column in table.T.to_numpy())
    top = [f"\\begin{{tabular}}{{{layout}}}", r"\toprule", line(table.columns), r"\midrule"]
    rows = [line(cells, y) for y, cells in enumerate(table.to_numpy())]
    return "\n".join([*top, *rows, r"\bottomrule", *foot, r"\end{tabular}"])


def _alignment(column: Sequence[str]) -> str:
    if any(len(cell) > 40 for cell in column):
        return r"p{0.25\linewidth}"
    numbers = sum(bool(_NUMBER.match(cell)) for cell in column)
    return "r" if 2 * numbers > sum(cell not in ("", "-", "–") for cell in column) else "l"
