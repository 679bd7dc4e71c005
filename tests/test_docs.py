"""The examples run as printed, the links lead somewhere, and the generated pages are fresh."""

import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import nbclient
import nbformat
import numpy as np
import pytest

import berry_gym
from berry_gym.envs.ids import SHIPPED

ROOT = Path(__file__).parent.parent
README = ROOT / "README.md"
PAGES = [README, ROOT / "DOCS.md", *sorted(ROOT.glob("docs/re*/*.md"))]  # reference and results
# The README's and the manual's shell blocks are run, but for the lines that install or that would run these tests.
NOT_RUN = ("scripts/demo", "scripts/test", "pip install")


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```$", page.read_text(encoding="utf-8"), re.S | re.M)


def succeed(command, folder):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    offline = {name: value for name, value in os.environ.items() if not name.startswith(("NEPTUNE_", "MLFLOW_"))}
    done = subprocess.run(
        command, cwd=folder, env=offline | {"PATH": path, "MPLBACKEND": "agg"}, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr[-3000:]


WITH_PYTHON = [page for page in PAGES if blocks(page, "python") and page.name != "clients.md"]  # See tests/clients.


@pytest.fixture
def as_a_program(tmp_path, monkeypatch):
    """Runs a script in this process, which has its imports done, and takes back what the script registers."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")
    for name in [name for name in os.environ if name.startswith(("NEPTUNE_", "MLFLOW_"))]:
        monkeypatch.delenv(name)
    registered = set(gym.registry)
    yield lambda path: runpy.run_path(str(path), run_name="__main__")
    for env_id in set(gym.registry) - registered:
        if env_id.startswith("BerryGym/"):
            del gym.registry[env_id]


def write_script(page, folder):
    """The page's Python, in which an SB3 model's long training is cut short."""
    script = re.sub(r"\.learn\(\d+_000\)", ".learn(500)", "\n".join(blocks(page, "python")))
    (folder / "page.py").write_text(script, encoding="utf-8")
    return folder / "page.py"


# The README has a test of its own, and DoWhy's bootstrap takes seconds.
QUICK_PAGES = [page for page in WITH_PYTHON if page.name not in ("README.md", "truth.md")]


@pytest.mark.parametrize("page", QUICK_PAGES, ids=lambda page: page.name)
def test_a_pages_python_runs(page, tmp_path, as_a_program, no_report, shared_ona):
    as_a_program(write_script(page, tmp_path))


def test_the_readme_prints_what_it_shows(tmp_path, as_a_program, shared_ona, capsys):
    as_a_program(write_script(README, tmp_path))
    printed = capsys.readouterr().out
    shown = [line.strip(". ") for block in blocks(README, "text") for line in block.splitlines()]
    assert shown
    assert [line for line in shown if line not in printed] == []


def test_the_citation_and_the_changelog_have_the_packages_version():
    assert f"version: {berry_gym.__version__}\n" in (ROOT / "CITATION.cff").read_text(encoding="utf-8")
    assert f"## {berry_gym.__version__}\n" in (ROOT / "CHANGELOG.md").read_text(encoding="utf-8")


@pytest.mark.slow
@pytest.mark.parametrize("page", WITH_PYTHON, ids=lambda page: page.name)
def test_a_pages_python_runs_in_a_new_interpreter(page, tmp_path):
    succeed([sys.executable, write_script(page, tmp_path)], tmp_path)


@pytest.mark.parametrize("page", [PAGES[0], pytest.param(PAGES[1], marks=pytest.mark.slow)], ids=lambda page: page.name)
def test_a_pages_commands_run(page, tmp_path):
    lines = [line for block in blocks(page, "sh") for line in block.splitlines() if not line.startswith(NOT_RUN)]
    assert lines
    succeed(["bash", "-ec", "\n".join(lines)], tmp_path)


every_notebook = pytest.mark.parametrize("notebook", sorted(ROOT.glob("examples/*.ipynb")), ids=lambda path: path.name)


@every_notebook
def test_a_notebook_can_be_read_unrun(notebook):
    cells = [cell for cell in nbformat.read(notebook, 4).cells if cell.cell_type == "code"]
    assert all(cell.outputs for cell in cells), "Run scripts/run-notebooks."


@pytest.mark.slow
@every_notebook
def test_a_notebook_runs_and_shows_a_picture(notebook, tmp_path, monkeypatch):
    monkeypatch.delenv("MPLBACKEND", raising=False)
    monkeypatch.delenv("NEPTUNE_API_TOKEN", raising=False)
    done = nbclient.execute(nbformat.read(notebook, 4), cwd=str(tmp_path), timeout=600)
    assert any("image/png" in output.get("data", ()) for cell in done.cells for output in cell.get("outputs", ()))


@pytest.mark.slow
def test_the_orchard_example_prints_what_its_page_shows(as_a_program, capsys):
    as_a_program(ROOT / "examples/orchard.py")
    printed = capsys.readouterr().out
    assert "First bite: plum" in printed
    assert printed in blocks(ROOT / "docs/reference/nars-knowledge.md", "text")


@pytest.mark.parametrize(
    "page", [*PAGES, *sorted(ROOT.glob("C*.md")), *sorted(ROOT.glob("docs/worlds/*.md"))], ids=lambda page: page.name
)
def test_a_pages_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("name", SHIPPED)
def test_a_worlds_page_is_fresh(name):
    script = runpy.run_path(str(ROOT / "scripts/build-docs"))
    for suffix, build in (("md", script["page"]), ("csv", script["rules_csv"])):
        stored = (ROOT / f"docs/worlds/{name}.{suffix}").read_text(encoding="utf-8")
        assert stored == build(name), "Run scripts/build-docs."


def test_the_manuals_new_world_is_short_and_plays_every_part(shared_ona):
    (code,) = (block for block in blocks(ROOT / "DOCS.md", "python") if "ORCHARD = " in block)
    assert len(code.splitlines()) <= 30
    exec(code, made := {})
    try:
        env, batch = gym.make(made["orchard_id"], render_mode="rgb_array"), gym.make_vec(made["orchard_id"], 2)
        many = berry_gym.parallel_env(made["orchard_id"], agents=3)
        assert np.array_equal(env.reset(seed=0)[0], batch.reset(seed=0)[0][0])
        assert np.array_equal(env.step(0)[0], batch.step([0, 0])[0][0])
        assert len(many.step(dict.fromkeys(many.reset(seed=0)[0], 0))[1]) == 3
        assert env.render().ndim == 3
        assert set(env.truth.graph().predecessors("reward_plum")) == {"use_plum", "near_nest", "holds_gloves"}
        with berry_gym.make_agent("nars", env, seed=0) as nars:
            result = berry_gym.Runner(env, nars).run(steps=1500, seed=0)
        assert result.episodes["reward"].iloc[-3:].mean() > 3
    finally:
        del gym.registry[made["orchard_id"]]
