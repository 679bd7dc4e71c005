"""`Diagnosis`: the result of `diagnose`, as sentences, a table, a figure, LaTeX and JSON."""

from __future__ import annotations

import html
import math
import os
import textwrap
from base64 import b64encode
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from berry_gym.diagnosis.verdicts import FAULTS, TOO_FEW_PAIRS, WEAK, Row
from berry_gym.formatting import decimal, latex
from berry_gym.storage import plain, user_path, write_whole
from berry_gym.types import Json

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

VERSION = 1
"""The version of the JSON format."""
FIGURE_FORMATS = (".pdf", ".svg", ".png")
_WIDTH = 100
_NUMBERS = ("effect", "low", "high", "average", "ideal", "used", "good_used")


@dataclass(frozen=True, repr=False)
class Diagnosis:
    """Which visible variables move a policy's choice. It prints in sentences, and a notebook adds the figure.

    Attributes:
        rows: The rows of `table`.
        world: The world's name.
        pairs: The pairs of scenes for each kind and variable.
        seed: The seed that drew them.
        tick: The tick whose rules held.
        draw: In a world with choices, the value of each.
        labels: What qualifies the result, such as "privileged".
    """

    rows: Sequence[Row]
    world: str
    pairs: int
    seed: int
    tick: int
    draw: Mapping[str, str]
    labels: Sequence[str]

    @property
    def table(self) -> pd.DataFrame:
        """A row for each kind of object and each variable.

        - `effect`: the change in the chance of use when the variable is turned on, from -1 to 1.
        - `low`, `high`: its interval. With a chance of 95%, all intervals of a diagnosis hold together.
        - `is_cause`: whether the variable is a true cause of what the use brings. NA if the rules do not settle it.
        - `verdict`: "relies on a cause", "relies on a non-cause", "misreads a cause", "ignores a cause",
          "rightly ignores", "erratic" or "unclear".
        - `context`: where `effect` was measured, such as "spotted=0", if it is clearly larger there. Else it is empty.
        - `average`: the effect over all pairs.
        - `ideal`: the `effect` of a perfect chooser. NaN where the rules do not settle the best choice.
        - `used`: the share of scenes in which the policy used this kind.
        - `good_used`: that share among the scenes in which a perfect chooser uses it. NaN if there are none.
        - `note`: what qualifies the verdict.
        """
        import pandas as pd

        return pd.DataFrame(self.rows, columns=Row._fields).astype({"is_cause": "boolean"})

    def where(self, query: str) -> Diagnosis:
        """Select some of the rows, for a smaller figure or table.

        Args:
            query: A pandas query on `table`, such as `"kind == 'blue'"`.

        Returns:
            The diagnosis of just those rows.

        Raises:
            ValueError: If no row fits.
        """
        rows = [self.rows[index] for index in self.table.query(query).index]
        if not rows:
            raise ValueError(f"No row of the table has {query}.")
        return replace(self, rows=rows, labels=list(dict.fromkeys([*self.labels, "selected rows"])))

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw each effect with its interval and verdict, beside that of a perfect chooser.

        Args:
            ax: The axes to draw on. By default, those of a new pyplot figure sized for a paper. A figure with
                no layout engine gets the tight one.

        Returns:
            The axes.
        """
        from berry_gym.diagnosis.figure import PaperFigure, draw, new_axes

        if ax is not None:
            return draw(self.rows, ax)
        from matplotlib import pyplot

        return new_axes(self.rows, pyplot.figure(FigureClass=PaperFigure))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the figure for a paper: a PDF with TrueType fonts, an SVG, or a PNG at 300 dpi.

        Args:
            path: The file, whose name ends in .pdf, .svg or .png.

        Raises:
            ValueError: If the name has another ending.
        """
        from berry_gym.diagnosis.figure import picture

        file = user_path(path)
        if file.suffix.lower() not in FIGURE_FORMATS:
            raise ValueError(f"A figure's name ends in {', '.join(FIGURE_FORMATS)}; not {file.name}.")
        write_whole(file, picture(self.rows, file.suffix[1:].lower()))

    def to_latex(self) -> str:
        """The table as a LaTeX `tabular`, for the booktabs package."""
        import pandas as pd

        headings = ["kind", "variable", "cause", "effect", "95% interval", "where", "verdict"]
        cells = [
            [
                *(row.kind, row.variable, {True: "yes", False: "no", None: "unknown"}[row.is_cause]),
                *(decimal(row.effect), f"{decimal(row.low)} to {decimal(row.high)}", row.context, row.verdict),
            ]
            for row in self.rows
        ]
        table = pd.DataFrame(cells, columns=headings)
        if not table["where"].any():
            del table["where"]
        weakness = weakness_of(self.rows)
        return latex(table, [f"The policy {weakness}.", self._method()] if weakness else [self._method()])

    def to_json(self) -> Json:
        """The diagnosis as plain data, from which `from_json` makes it again."""
        return plain({"version": VERSION, **vars(self), "rows": [row._asdict() for row in self.rows]})

    @classmethod
    def from_json(cls, data: Json) -> Diagnosis:
        """Make a diagnosis again.

        Args:
            data: What `to_json` returned.

        Returns:
            The diagnosis.

        Raises:
            ValueError: If `data` is of another version, or is no diagnosis.
        """
        try:
            if data["version"] != VERSION:
                raise ValueError(f"This diagnosis has the format {data['version']!r}. Upgrade berry-gym to read it.")
            rows = [Row(**row | {name: math.nan for name in _NUMBERS if row[name] is None}) for row in data["rows"]]
            return cls(rows, data["world"], data["pairs"], data["seed"], data["tick"], data["draw"], data["labels"])
        except (KeyError, TypeError) as error:
            raise ValueError(f"This is not what Diagnosis.to_json gives: {error!r}.") from None

    def __repr__(self) -> str:
        lines = [textwrap.fill(self._headline(), _WIDTH)]
        for heading, sentences in self._sections():
            lines += ["", heading]
            lines += [textwrap.fill(each, _WIDTH, initial_indent="- ", subsequent_indent="  ") for each in sentences]
        return "\n".join([*lines, "", textwrap.fill(self._method(), _WIDTH)])

    def _repr_html_(self) -> str:
        from berry_gym.diagnosis.figure import picture

        source = f"data:image/png;base64,{b64encode(picture(self.rows, 'png')).decode()}"
        parts = [f"<p><b>{html.escape(self._headline())}</b></p>"]
        parts.append(
            f'<img src="{source}" style="width: 36em; max-width: 100%" alt="The effect of each variable on the choice">'
        )
        for heading, sentences in self._sections():
            items = "".join(f"<li>{html.escape(sentence)}</li>" for sentence in sentences)
            parts.append(f"<p>{html.escape(heading)}</p><ul>{items}</ul>")
        return "".join([*parts, f"<p><small>{html.escape(self._method())}</small></p>"])

    def _headline(self) -> str:
        """The policy is cleared only if it has learned, and no verdict is a fault or unclear."""

        def places(verdict: str) -> str:
            return _places([row for row in self.rows if row.verdict == verdict])

        subject = f"In {self.world}, the policy" + (f" ({', '.join(self.labels)})" if self.labels else "")
        if not any(row.used or row.effect for row in self.rows):
            kinds = " or ".join(dict.fromkeys(row.kind for row in self.rows))
            return f"{subject} never used {kinds}, so it has no choice to explain."
        wording = {"erratic": "is erratic"}
        faults = _listed([f"{wording.get(each, each)} ({places(each)})" for each in FAULTS if places(each)])
        findings = [each for each in (faults, weakness_of(self.rows)) if each]
        open_questions = _open_questions(self.rows)
        if findings:
            finding = ". It ".join(findings)
        elif causes := places("relies on a cause"):
            ending = "but it cannot be cleared" if open_questions else "and no fault was found"
            finding = f"relies on true causes ({causes}), {ending}"
        else:
            finding = "was not found to rely on any variable"
        return " ".join([f"{subject} {finding}.", *open_questions])

    def _sections(self) -> Iterator[tuple[str, list[str]]]:
        """A heading and sentences for each kind. Kinds with a fault come first."""
        by_kind: dict[str, list[Row]] = {}
        for row in self.rows:
            by_kind.setdefault(row.kind, []).append(row)
        for rows in sorted(by_kind.values(), key=lambda rows: not any(row.verdict in FAULTS for row in rows)):
            sentences = [_sentence(row) for row in rows if row.verdict not in ("rightly ignores", "unclear")]
            if ignored := [row.variable for row in rows if row.verdict == "rightly ignores"]:
                sentences.append(f"It rightly ignores {_listed(ignored)}.")
            unclear = [row for row in rows if row.verdict == "unclear"]
            for note in dict.fromkeys(row.note for row in unclear):
                sentences.append(f"Unclear for {_listed([r.variable for r in unclear if r.note == note])}: {note}.")
            yield f"{rows[0].kind}, used in {rows[0].used:.0%} of scenes:", sentences

    def _method(self) -> str:
        draw = f", with {_listed([f'{name}={value}' for name, value in self.draw.items()])}" if self.draw else ""
        text = (
            f"An effect is the change in the chance of use when one variable is turned on, over {self.pairs:,} pairs "
            f"of scenes of {self.world}{draw}. The 95% intervals hold together. The scenes' seed is {self.seed}."
        )
        if self.tick:
            text += f" They follow the rules that hold {self.tick:,} steps into an episode."
        return text


def weakness_of(rows: Sequence[Row]) -> str:
    """The evidence that a policy has learned too little, as words to follow "The policy". Empty if there is none."""
    signs = [
        f"the effect of {row.variable} for {row.kind} is {_signed(row.effect)} against a perfect {_signed(row.ideal)}"
        for row in rows
        if row.is_weak
    ]
    confused = {
        row.kind for row in rows if row.verdict == "relies on a non-cause"
    }  # Confusion explains unused objects.
    left = [row for row in rows if row.good_used < WEAK and row.kind not in confused]
    shares = {row.kind: f"{row.good_used:.0%} for {row.kind}" for row in left}
    if shares:
        signs.append(f"it uses few of the good objects ({_listed(list(shares.values()))})")
    return f"has learned too little to be cleared: {', and '.join(signs)}" if signs else ""


def _places(rows: Sequence[Row]) -> str:
    found = [f"{row.variable} for {row.kind}" for row in rows]
    return _listed(found if len(found) <= 3 else [*found[:2], f"{len(found) - 2} more"])


def _open_questions(rows: Sequence[Row]) -> list[str]:
    """Sentences on the verdicts that are unclear."""
    unclear = [row for row in rows if row.verdict == "unclear"]
    sentences = []
    if non_causes := [row for row in unclear if row.is_cause is False]:
        sentences.append(f"It may rely on a non-cause ({_places(non_causes)}).")
    if others := [row for row in unclear if row.is_cause is not False]:
        sentences.append(f"It is unclear whether it rightly weighs {_places(others)}.")
    if any(row.note == TOO_FEW_PAIRS for row in unclear):
        sentences.append("A larger pairs= can settle that.")
    return sentences


def _sentence(row: Row) -> str:
    what = f" ({row.note})" if row.note else ""
    text = {
        "relies on a cause": f"It relies {'weakly ' if row.is_weak else ''}on {row.variable}, {row.note or 'a cause'}.",
        "relies on a non-cause": f"It relies on {row.variable}, which is no cause.",
        "misreads a cause": f"It misreads {row.variable}{what}: it reacts the wrong way, or in the wrong context.",
        "ignores a cause": f"It ignores {row.variable}{what}, on which the best choice depends.",
        "erratic": f"It is erratic: {row.variable}{what} often flips its choice, though not steadily in one direction.",
    }[row.verdict]
    text += f" The effect is {_signed(row.effect)} ({_signed(row.low)} to {_signed(row.high)})"
    text += f" where {row.context}, and {_signed(row.average)} on average." if row.context else "."
    if row.verdict != "relies on a non-cause" and abs(row.ideal - row.effect) > 0.005:
        text += f" A perfect chooser's is {_signed(row.ideal)}{' there' if row.context else ''}."
    return text


def _signed(value: float) -> str:
    return decimal(value, sign="+" if round(value, 2) else "")


def _listed(names: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))
