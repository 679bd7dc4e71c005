"""Tables with a column for each of a world's variables, beside columns of their own."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pandas as pd


def table_of(rows: Sequence[Sequence[object]], columns: Sequence[str]) -> pd.DataFrame:
    """A new world with such a name is refused when it is made, but a stored one opens, and so is refused here."""
    import pandas as pd

    for name in (name for name in columns if columns.count(name) > 1):
        raise ValueError(f"The table has a column {name!r} of its own, so the world's variable needs another name.")
    return pd.DataFrame(rows, columns=columns)
