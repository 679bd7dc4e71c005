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

from berry_gym.diagnosis.verdicts import FAULTS, TOO_FEW_PAIRS, TOO_FEW_USES, WEAK, Row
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
_MOST_NAMED = 3
_SELECTED = "selected rows"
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
        - `low`, `high`: its 95% confidence interval. The intervals of a diagnosis are simultaneous (Bonferroni).
        - `is_cause`: whether the variable is a true cause of what the use brings. NA if the rules do not settle it.
        - `verdict`: "relies on a cause", "relies on a non-cause", "misreads a cause", "ignores a cause",
          "rightly ignores", "erratic" or "unclear".
        - `context`: where `effect` was measured, such as "spotted=0", if its lower bound is 0.1 higher there than
          on average, or is above 0.1 only there. Else it is empty.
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
        return replace(self, rows=rows, labels=list(dict.fromkeys([*self.labels, _SELECTED])))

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

    def to_latex(self, *, notes: bool = True) -> str:
        """The table as a LaTeX `tabular`, for the booktabs package.

        Args:
            notes: Whether a paragraph below the table explains it.

        Returns:
            The LaTeX. Rows are grouped by kind, with true causes first.
        """
        import pandas as pd

        roles = {True: "causes", False: "non-causes", None: "possible causes"}
        kinds = [row.kind for row in self.rows]
        cells = [
            {
                "kind": f"{row.kind} objects",
                "role": roles[row.is_cause],
                "variable": row.variable,
                "context": row.context,
                "effect": decimal(row.effect),
                "95% CI": f"{decimal(row.low)} to {decimal(row.high)}",
                "verdict": row.verdict_text,
            }
            for row in sorted(self.rows, key=lambda row: (kinds.index(row.kind), list(roles).index(row.is_cause)))
        ]
        table = pd.DataFrame(cells)
        if not table["context"].any():
            del table["context"]
        weakness = weakness_of(self.rows)
        sentences = [f"The policy {weakness}.", self._method()] if weakness else [self._method()]
        return latex(table, sentences if notes else (), grouped_by=["kind", "role"])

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
        lines = [self._headline()]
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
        """It says "no fault" only if the policy is not undertrained, and no verdict is a fault or unclear."""

        def places(verdict: str) -> str:
            return _variables([row for row in self.rows if row.verdict == verdict])

        scope = f"{self.world} (selected rows only)" if _SELECTED in self.labels else self.world
        labels = ", ".join(label for label in self.labels if label != _SELECTED)
        subject = f"In {scope}, the policy ({labels})" if labels else f"In {scope}, the policy"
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
            ending = "but some verdicts are unclear" if open_questions else "and no fault was found"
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
            "An effect is the change in the probability of using the object when one variable is turned on. "
            f"It is estimated from {self.pairs:,} pairs of scenes of {self.world}{draw} (seed {self.seed}). "
            "The 95% confidence intervals are simultaneous (Bonferroni-corrected)."
        )
        if self.tick:
            text += f" The scenes follow the rules that hold {self.tick:,} steps into an episode."
        return text


def weakness_of(rows: Sequence[Row]) -> str:
    """The evidence that a policy is undertrained, as words to follow "The policy". Empty if there is none.

    Causal confusion itself weakens a cause's effect and leaves good objects unused, so a confused policy gives none.
    """
    if any(row.verdict == "relies on a non-cause" for row in rows):
        return ""
    signs = [
        f"the effect of {row.variable} for {row.kind} objects is {_signed(row.effect)} "
        f"(a perfect chooser's is {_signed(row.ideal)})"
        for row in rows
        if row.is_weak
    ]
    shares = {row.kind: f"{row.good_used:.0%} of the good {row.kind} objects" for row in rows if row.good_used < WEAK}
    if shares:
        signs.append(f"it uses {_listed(list(shares.values()))}")
    return f"may be undertrained: {', and '.join(signs)}" if signs else ""


def _variables(rows: Sequence[Row]) -> str:
    """The first few rows in words, as in: the variable "spotted", for blue objects."""
    by_kind: dict[str, list[str]] = {}
    for row in rows[:_MOST_NAMED]:
        by_kind.setdefault(row.kind, []).append(f'"{row.variable}"')
    parts = [
        f"the {'variable' if len(names) == 1 else 'variables'} {_listed(names)}, for {kind} objects"
        for kind, names in by_kind.items()
    ]
    if rest := rows[_MOST_NAMED:]:
        parts.append(f"and {len(rest)} more")
    return "; ".join(parts)


def _open_questions(rows: Sequence[Row]) -> list[str]:
    """Sentences on the verdicts that are unclear. Those of objects that the policy hardly uses need none."""
    unclear = [row for row in rows if row.verdict == "unclear" and row.note != TOO_FEW_USES]
    sentences = []
    if non_causes := [row for row in unclear if row.is_cause is False]:
        sentences.append(f"It may rely on a non-cause ({_variables(non_causes)}).")
    if others := [row for row in unclear if row.is_cause is not False]:
        sentences.append(f"It is unclear whether it reacts rightly to {_variables(others)}.")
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
