import pytest

from nars_agent import CountingAgent, NarsAgent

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
    for kind in ("red", "blue"):
        NarsAgent(world("BerrySmall"), background=eat(kind), transcript=path).close()
    assert ("{red}" in path.read_text(), "{blue}" in path.read_text()) == (False, True)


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
