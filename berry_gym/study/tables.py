"""Tables as CSV, Markdown and LaTeX. Users' text stays text in each."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pandas as pd

from berry_gym.files import write_whole

_LATEX = {character: f"\\{character}" for character in "&%$#_{}"} | {
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"},
    **{"<": "$<$", ">": "$>$", "[": "{[}", "]": "{]}", "*": "{*}", "\n": " ", '"': "''"},
    **{"−": "$-$", "–": "--", "±": r"$\pm$", "∞": r"$\infty$", "η": r"$\eta$", "²": "$^2$"},
}
_MARKUP = re.compile(r"[\\`*|&~]|<(?! )|\](?=[(\[])|(?<![a-z0-9])_|_(?![a-z0-9])")


def decimal(value: float | None, digits: int = 2, sign: str = "") -> str:
    if value is None or math.isnan(value):
        return "–"
    return f"{value:{sign}z,.{digits}f}".replace("-", "−").replace("inf", "∞")


def markdown(table: pd.DataFrame, aligned: bool = False) -> str:
    """An `aligned` one reads well in a terminal too."""
    rows = [
        [_MARKUP.sub(r"\\\g<0>", " ".join(cell.split())) for cell in row] for row in (table.columns, *table.to_numpy())
    ]
    widths = [max(map(len, column)) * aligned for column in zip(*rows, strict=True)]
    header, *lines = (f"| {' | '.join(map(str.ljust, row, widths))} |" for row in rows)
    rule = "".join("|" + "-" * max(3, width + 2) for width in widths) + "|"
    return "\n".join([header, rule, *lines])


def latex(table: pd.DataFrame) -> str:
    """It needs the booktabs package. A column of sentences wraps."""

    def line(cells: Iterable[str]) -> str:
        return " & ".join(cell.translate(str.maketrans(_LATEX)) for cell in cells) + r" \\"

    layout = "".join(
        "p{0.25\\linewidth}" if any(len(cell) > 40 for cell in column) else "l" for column in table.T.to_numpy()
    )
    top = [f"\\begin{{tabular}}{{{layout}}}", r"\toprule", line(table.columns), r"\midrule"]
    return "\n".join([*top, *map(line, table.to_numpy()), r"\bottomrule", r"\end{tabular}"])


def write_csv(path: Path, table: pd.DataFrame) -> None:
    """Text that a spreadsheet would run as a formula gets an apostrophe in front."""
    write_whole(path, table.map(_as_text).rename(columns=_as_text).to_csv(index=False, lineterminator="\n"))


def _as_text(value: Any) -> Any:
    return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")) else value
