import shutil

import matplotlib as mpl
import pytest

import berry_gym
from baselines.oracle.agent import OracleAgent
from berry_gym.benchmark import pictures
from tests.benchmark.test_scorecard import SMALL, Forager, Wise


def compare(out, agents=(Forager,), seeds=1):
    return berry_gym.compare(agents, abilities=["exception"], seeds=seeds, out=out, **SMALL)


def contents(folder):
    files = [*folder.glob("figures/*"), *folder.glob("episodes/*"), *folder.glob("scenes/*"), folder / "report.html"]
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    return compare(tmp_path_factory.mktemp("card")).path


@pytest.fixture
def folder(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "card")


@pytest.fixture
def made(monkeypatch):
    """The names of the pictures' files that are written."""
    names = set()
    write = pictures.write_whole
    monkeypatch.setattr(pictures, "write_whole", lambda path, content: names.add(path.name) or write(path, content))
    return names


def assert_is_as_if_new(folder):
    before = contents(folder)
    for name in ("figures", "episodes", "scenes"):
        shutil.rmtree(folder / name, ignore_errors=True)
    berry_gym.load(folder).write()
    assert contents(folder) == before


def test_a_finished_comparison_makes_only_the_files_that_are_gone_or_changed(finished, folder, made):
    compare(folder)
    assert not made
    (folder / "figures" / "scores_exception.pdf").unlink()
    (folder / "episodes" / "CrystalSmall_Forager.gif").write_bytes(b"GIF8")
    (folder / "report.html").unlink()
    compare(folder)
    assert made == {"scores_exception.pdf", "scores_exception.svg", "CrystalSmall_Forager.gif"}
    assert contents(folder) == contents(finished)


@pytest.mark.parametrize("more", [{"agents": [Wise]}, {"seeds": 2}])
def test_an_extension_draws_what_it_changes_and_keeps_the_earlier_episode(folder, made, more):
    compare(folder, **more)
    assert {"scores_exception.svg", "curves_CrystalSmall.svg"} <= made
    assert not any("Forager" in name for name in made)
    assert_is_as_if_new(folder)


@pytest.mark.parametrize("change", ["upgrade", "style", "damaged index"])
def test_all_is_drawn_again_after(change, folder, made, monkeypatch):
    if change == "upgrade":
        monkeypatch.setattr(pictures, "_code", lambda: ["a later version"])
    elif change == "style":
        monkeypatch.setitem(mpl.rcParams, "axes.grid", True)
    else:
        (folder / pictures.INDEX).write_text("{")
    berry_gym.load(folder).write()
    assert made == {path.name for name in ("figures", "episodes") for path in (folder / name).iterdir()}


def test_the_pictures_of_a_deleted_run_go_and_a_users_own_stay(folder):
    own = [folder / "figures" / "mine.svg", folder / "figures" / "curves_CrystalSmall.pdf"]
    for path in [*own, folder / "episodes" / "notes.txt"]:
        path.write_text("mine")
    for path in (folder / "results").iterdir():
        if "Forager" in path.read_text():
            path.unlink()
    with pytest.warns(match="1 of the planned runs"):
        berry_gym.load(folder).write()
    assert {*folder.glob("figures/*"), *folder.glob("episodes/*")} == {*own, folder / "episodes" / "notes.txt"}


def test_an_exam_draws_its_scores_again_only_when_they_change(tmp_path, made):
    def drawn(seeds):
        made.clear()
        berry_gym.exam(["random"], ["revaluation"], seeds=seeds, out=tmp_path, workers=1)
        return sorted(made)

    assert drawn(seeds=1) == ["scores.pdf", "scores.svg", "task1.html"]
    assert drawn(seeds=1) == []
    assert drawn(seeds=2) == ["scores.pdf", "scores.svg"]
    assert_is_as_if_new(tmp_path)


def test_the_oracle_plays_only_where_a_score_needs_it_and_each_world_once(monkeypatch):
    played = []
    frozen = OracleAgent.frozen
    monkeypatch.setattr(OracleAgent, "frozen", lambda agent: played.append(agent.view.world.size) or frozen(agent))
    abilities = ["foraging", "exception", "recovery", "confounding", "unseen-rules"]
    card = berry_gym.compare([Wise], abilities=abilities, shifts=["larger-map"], seeds=1, **SMALL)
    assert len(played) == len(set(played)) == 2
    assert set(card.results[card.results.role == "ceiling"].task) == {"BerrySmall", "larger-map"}
    card = berry_gym.compare([Wise], ["Confounded"], abilities=["exception"], seeds=1, **SMALL)
    assert list(card.results[card.results.role == "ceiling"].task) == ["Confounded"]
