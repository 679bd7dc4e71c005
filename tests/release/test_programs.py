"""The programs that the release's pages printed. Later edits to the pages leave these copies alone."""

import shlex
import sys

import pytest

from tests.release.reach import PINS, parsed
from tests.test_docs import NOT_RUN, PAGES, blocks, succeed

PYTHON, SHELL = (sorted(PINS.glob(f"programs/*.{suffix}.txt")) for suffix in ("py", "sh"))
# The other pages' commands train for minutes or hours, or need a cluster, so they are only parsed.
QUICK = [PINS / "programs/README.sh.txt", PINS / "programs/DOCS.sh.txt"]
RUN_ALREADY = "a page still begins with this very program, and tests/test_docs.py runs it"


@pytest.mark.parametrize("path", PYTHON, ids=lambda path: path.stem)
def test_a_released_program_runs(path, tmp_path):
    program = path.read_text(encoding="utf-8")
    if any("\n".join(blocks(page, "python")).startswith(program) for page in PAGES):
        pytest.skip(RUN_ALREADY)
    (tmp_path / "page.py").write_text(program, encoding="utf-8")
    succeed([sys.executable, "page.py"], tmp_path)


@pytest.mark.parametrize("path", QUICK, ids=lambda path: path.stem)
def test_released_commands_run(path, tmp_path):
    script = path.read_text(encoding="utf-8")
    for page in PAGES[:2]:
        lines = [line for block in blocks(page, "sh") for line in block.splitlines() if not line.startswith(NOT_RUN)]
        if "".join(f"{line}\n" for line in lines).startswith(script):
            pytest.skip(RUN_ALREADY)
    succeed(["bash", "-ec", script], tmp_path)


@pytest.mark.parametrize("path", SHELL, ids=lambda path: path.stem)
def test_released_commands_are_understood(path):
    lines = path.read_text(encoding="utf-8").replace("\\\n", " ").splitlines()
    commands = [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("berry-gym")]
    assert commands
    assert [parsed(*words).info_name for words in commands] == [words[0] for words in commands]
