"""Runs each section of docs/reference/clients.md with the real library. `scripts/test --clients` installs them."""

import re
from pathlib import Path

import pytest

PAGE = (Path(__file__).parents[2] / "docs/reference/clients.md").read_text(encoding="utf-8")
PREAMBLE, *SECTIONS = PAGE.split("\n## ")


@pytest.mark.parametrize("section", SECTIONS, ids=lambda section: section.partition("\n")[0])
def test_a_client_plays_and_its_assertions_hold(section, tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    code = "\n".join(re.findall(r"^```python\n(.*?)^```$", f"{PREAMBLE}\n{section}", re.S | re.M))
    assert "assert " in code
    exec(code, {})
