"""Any file of any stored folder is edited, cut or reordered."""

import json
import shutil
import tempfile
import warnings
from pathlib import Path

import gymnasium as gym
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import berry_gym
from berry_gym import Runner, make_agent
from berry_gym.cli import main
from berry_gym.run.replay import replay_episode

RELEASED = Path(__file__).parent.parent / "release/0.1.0/folders"
STUDY = pytest.param("study", marks=pytest.mark.slow)
VALUES = [None, 0, -1, 2.5, "", "payload:X", "../escaped", [], {}]


@pytest.fixture(scope="module", params=["causal-q", "counting", "comparison", STUDY])
def original(request, tmp_path_factory):
    """A folder, and what it holds."""
    out = tmp_path_factory.mktemp("originals") / request.param
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("berry_gym.benchmark.report.Report.write", lambda report: None)
        if request.param == "comparison":
            berry_gym.compare("random", "DrunkDwarf", seeds=2, steps=200, episodes=1, out=out, workers=1)
        elif request.param == "study":
            main(["study", "--experiment", "3", "--runs", "1", "--workers", "1", "--out", str(out)])
        else:
            levels = [gym.make("BerryGym/BerrySmall-v0", red_gain=gain, red_rate=1, ticks=60) for gain in (3, 7)]
            Runner(levels, make_agent(request.param, levels[0])).run(episodes=2, out=out)
    return out, contents(out)


def contents(folder):
    stored = berry_gym.load(folder)
    if not hasattr(stored, "record"):
        return stored.plan, stored.results.to_csv(), stored.curves.to_csv()
    replays = [replay_episode(stored, episode, None, False, None)[1] for episode in range(len(stored.episodes))]
    agent = stored.load_agent(gym.make("BerryGym/BerrySmall-v0"))
    return stored.record, stored.episodes.drop(columns="seconds").to_csv(), replays, agent.explain()


def places_in(value):
    """Each container within a JSON value, with each of its keys."""
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from places_in(value[key])


def damage(path, draw):
    content = path.read_bytes()
    lines = content.splitlines(keepends=True)
    one, other = (draw(st.integers(0, len(lines) - 1)) for _ in range(2))
    way = draw(
        st.sampled_from(["cut", "drop", "repeat", "swap", "delete", "copy", *["edit"] * 6 * (path.suffix == ".json")])
    )
    if way == "delete":
        path.unlink()
    elif way == "copy":
        shutil.copy(path, path.with_stem(f"{path.stem} copy"))
    elif way == "cut":
        path.write_bytes(content[: draw(st.integers(0, len(content)))])
    elif way == "edit":
        record = json.loads(content)
        places = list(places_in(record))
        container, key = places[draw(st.integers(0, len(places) - 1))]
        container[key] = draw(st.sampled_from(VALUES))
        if draw(st.booleans()):
            del container[key]
        path.write_text(json.dumps(record, sort_keys=draw(st.booleans())))
    else:
        if way == "swap":
            lines[one], lines[other] = lines[other], lines[one]
        else:
            lines[one : one + 1] = [] if way == "drop" else [lines[one]] * 2
        path.write_bytes(b"".join(lines))


def opened(original, draw, read):
    """What `read` gives for a damaged copy, or None if it names the cause."""
    with tempfile.TemporaryDirectory() as scratch, pytest.MonkeyPatch.context() as patch:
        folder = shutil.copytree(original, Path(scratch, "received"))
        files = [path for path in sorted(folder.rglob("*.*")) if path.is_file() and path.stat().st_size]
        damage(draw(st.sampled_from(files)), draw)
        (folder / "payload.py").write_text("open(__file__ + '.ran', 'w')")
        patch.chdir(folder)
        patch.syspath_prepend(folder)
        try:
            return read(folder)
        except (ValueError, OSError, UserWarning) as error:
            assert str(folder) in str(error)
        finally:
            assert [path.name for path in Path(scratch).iterdir()] == ["received"]
            assert not (folder / "payload.py.ran").exists()


@settings(max_examples=60)
@given(data=st.data())
def test_a_damaged_folder_gives_the_same_result_or_names_the_cause(original, data):
    folder, clean = original
    with warnings.catch_warnings(action="error"):
        assert opened(folder, data.draw, contents) in (None, clean)


@pytest.mark.parametrize("command", ["replay", "explain"])
@settings(max_examples=30)
@given(data=st.data())
def test_a_damaged_folder_with_no_checksums_runs_no_code_and_writes_nothing_outside(command, data):
    status = opened(RELEASED / "run", data.draw, lambda folder: main([command, str(folder), "--json"]))
    assert status in (0, 1)


@pytest.mark.parametrize("kind", ["comparison", "study"])
def test_a_record_that_lacks_a_part_names_the_folder(tmp_path, kind):
    folder = shutil.copytree(RELEASED / kind, tmp_path / "received")
    plan = json.loads((folder / "plan.json").read_text())
    del plan["fixed"]
    (folder / "plan.json").write_text(json.dumps(plan))
    with pytest.raises(ValueError, match=r"received may be damaged: .*'fixed'"):
        berry_gym.load(folder)
