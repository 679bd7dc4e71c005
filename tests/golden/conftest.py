"""Golden runs: seeded results, stored in `expected/`, that show a change to have changed nothing.

After a change that is meant to move a result, run `pytest tests/golden --update-golden` and read the diff.
"""

import json
import re
from pathlib import Path

import pytest

EXPECTED = Path(__file__).parent / "expected"


def flattened(value, place=""):
    """Each leaf of nested lists and dicts, by its path."""
    if isinstance(value, dict):
        children = value.items()
    elif isinstance(value, list | tuple):
        children = enumerate(value)
    else:
        return {place: value}
    return {path: leaf for key, child in children for path, leaf in flattened(child, f"{place}/{key}").items()}


@pytest.fixture
def golden(request):
    """Holds a result against the stored one. Numbers may differ by the share `tolerance`."""
    name = re.sub(r"\W+", "_", request.node.name.removeprefix("test_")).strip("_")
    path = EXPECTED / f"{name}.json"

    def check(result, tolerance=1e-6):
        text = json.dumps(result, indent=1, default=lambda number: number.item())
        if request.config.getoption("--update-golden"):
            path.write_text(text + "\n", encoding="utf-8")
        found, expected = flattened(json.loads(text)), flattened(json.loads(path.read_text(encoding="utf-8")))
        assert found == {
            place: pytest.approx(leaf, rel=tolerance, abs=1e-9, nan_ok=True) if isinstance(leaf, float) else leaf
            for place, leaf in expected.items()
        }

    return check
