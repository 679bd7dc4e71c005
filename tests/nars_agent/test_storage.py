import json
from pathlib import Path

import pytest

from berry_gym import evaluate
from nars_agent import CountingAgent, NarsAgent

HERE = Path(__file__).parent
KNOWLEDGE = "//1\n<{red} --> fruit>.\n"


def eat(kind):
    return f"<(<{{{kind}}} --> [reached]> &/ ^use) =/> GOT_REWARD>."


@pytest.mark.parametrize("maker", [NarsAgent, CountingAgent])
@pytest.mark.parametrize("name", ["know.nal", "link.nal"])
def test_a_transcript_does_not_replace_a_file_of_the_users(world, tmp_path, maker, name):
    (tmp_path / "know.nal").write_text(KNOWLEDGE)
    (tmp_path / "link.nal").symlink_to("know.nal")
    with pytest.raises(FileExistsError, match=f"{name} is not a NARS agent's transcript"):
        maker(world("BerrySmall"), background=tmp_path / "know.nal", transcript=tmp_path / name)
    assert (tmp_path / "know.nal").read_text() == KNOWLEDGE


def test_a_transcript_replaces_an_empty_file_and_an_earlier_transcript(world, tmp_path):
    path = tmp_path / "run.nal"
    path.touch()
    env = world("BerrySmall")
    with NarsAgent(env, background=eat("red"), transcript=path) as agent:
        agent.act(env.reset(seed=0)[0])
    assert "{red}" in path.read_text()
    assert f"// action 1, body 0, {agent.choice}\n" in path.read_text()
    CountingAgent(world("BerrySmall"), transcript=path).close()
    assert path.read_text() == ""


@pytest.mark.parametrize(("name", "text"), [("memory.nal", KNOWLEDGE), ("agent.json", "{}"), ("agent.json", "[1")])
def test_a_save_replaces_only_an_earlier_save(world, tmp_path, name, text):
    agent = CountingAgent(world("BerrySmall"))
    (tmp_path / name).write_text(text)
    with pytest.raises(FileExistsError, match=f"{name} is not part of a saved NARS agent"):
        agent.save(tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == [text]
    (tmp_path / name).unlink()
    agent.save(tmp_path)
    agent.tell(eat("red"))
    agent.save(tmp_path)
    assert "{red}" in (tmp_path / "memory.nal").read_text()


def test_an_agent_of_format_1_loads_without_the_cache(nars, world):
    assert nars.load(HERE / "sample_agent", world("BerrySmall")).settings["cache"] is False


def test_an_agent_of_format_2_loads_whole(nars, world):
    folder, env = HERE / "sample_agent_2", world("BerrySmall")
    assert json.loads((folder / "agent.json").read_text())["format"] == 2
    agent = nars.load(folder, env)
    assert (agent.settings["cache"], agent.settings["preset"]) == (True, "narca")
    assert list(agent.rules().query("given").rule) == ["<(<{berry} --> [reached]> &/ ^use) =/> GOT_REWARD>"]
    assert agent._config.encoder.failures["{blue.near_water}"] >= 2
    assert evaluate(agent, env, 1).mean_reward >= 15
