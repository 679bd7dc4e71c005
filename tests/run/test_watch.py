"""The viewer, in a real browser and from a real kernel; and the decisions that a run folder keeps."""

import shutil

import gymnasium as gym
import nbclient
import nbformat
import pytest
from playwright.sync_api import expect, sync_playwright

import berry_gym
from berry_gym import Runner, make_agent
from berry_gym.worlds import Health, Remove, Reward, Rule, Thing, Use, World

HOSTILE = "</script><script>document.title='run'</script><img src=x onerror=\"document.title='run'\">&amp;"


@pytest.fixture(scope="module")
def browser():
    found = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    assert found, "This test needs Chromium or Chrome on the PATH."
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=found)


@pytest.fixture
def page(browser):
    """It fails the test if the page has an error, or asks for anything but itself."""
    page = browser.new_page(offline=True)
    faults = []
    page.on("pageerror", faults.append)
    page.on("request", lambda request: request.url.startswith(("file:", "data:")) or faults.append(request.url))
    yield page
    page.close()
    assert faults == []


def facts(page):
    return dict(zip(page.locator("dt").all_inner_texts(), page.locator("dd").all_inner_texts(), strict=True))


@pytest.fixture
def nars_run(shared_ona, tmp_path_factory):
    env = gym.make("BerryGym/BerrySmall-v0")
    folder = tmp_path_factory.mktemp("run")
    with make_agent("nars:preset=narca", env) as agent:
        Runner(env, agent).run(steps=800, out=folder, decisions=True)
    return berry_gym.load(folder)


def test_a_stored_episode_plays_pauses_and_shows_why_nars_acted(page, nars_run, tmp_path):
    page.goto(berry_gym.watch(nars_run.path, episode=3).save(tmp_path / "episode.html").as_uri())
    first_picture = page.locator("canvas").screenshot()
    page.click("#play")
    page.wait_for_function("() => slider.valueAsNumber >= 3")
    page.click("text=Pause")
    paused_at = page.input_value("#slider")
    page.wait_for_timeout(400)
    assert page.input_value("#slider") == paused_at

    decisions, chain = nars_run.decisions(3), "Chain to the goal, reconstructed"
    tick = next(tick for tick in range(50, 200) if decisions[tick].get(chain))
    page.fill("#slider", str(tick))
    expect(page.locator("#count")).to_have_text(f"step {tick + 1} of 200")
    why = nars_run.why(600 + tick + 1)
    shown = facts(page)
    assert shown["Action"] == why["Action"]
    assert shown["Chosen by"] == why["Chosen by"]
    for heading in ("Beliefs", "Goal", "Rule", chain):
        assert shown[heading].splitlines() == why[heading]
    assert " --> " in shown["Beliefs"]
    assert page.locator("canvas").screenshot() != first_picture

    page.fill("#slider", "200")
    assert facts(page)["Reward"] == f"{nars_run.episodes.reward[3]:g} in total"


def test_users_text_stays_text(page, tmp_path):
    class Talker:
        def act(self, observation, body=0):
            return 0

        def learn(self, transition):
            pass

        def reasons(self, body):
            return {HOSTILE: [HOSTILE]}

    Talker.__qualname__ = HOSTILE
    rules = [Rule("eat", Use("plum"), then=[Reward(1), Health(1), Remove()])]
    world = World(name="Plums", about=HOSTILE, width=5, height=5, kinds=[Thing("plum", count=2)], rules=rules, ticks=3)
    env = gym.make("BerryGym/BerrySmall-v0", world=world)
    page.goto(berry_gym.watch(Talker(), env).save(tmp_path / "episode.html").as_uri())
    assert facts(page)[HOSTILE] == HOSTILE
    assert HOSTILE in page.title()


@pytest.mark.slow
def test_a_kernel_shows_a_viewer_that_works_and_brief_agents_and_results(page, tmp_path):
    cells = [
        "import gymnasium as gym, berry_gym; env = gym.make('BerryGym/BerrySmall-v0');"
        "q = berry_gym.make_agent('q', env); q",
        "berry_gym.Runner(env, q).run(steps=600, out='run')",
        "berry_gym.load('run')",
        "berry_gym.watch(q, env, seed=1)",
    ]
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))
    *brief, viewer = (cell.outputs[-1].data for cell in nbclient.execute(notebook, cwd=str(tmp_path)).cells)
    for shown, start in zip(brief, ("QAgent(", "finished: 3 episodes", "run, q on BerrySmall"), strict=True):
        assert shown["text/plain"].startswith(start)
        assert len(shown["text/plain"]) < 250
    page.set_content(viewer["text/html"] * 2)
    first, second = (page.frame_locator("iframe").nth(n) for n in (0, 1))
    first.locator("#forward").click()
    expect(first.locator("#count")).to_have_text("step 2 of 200")
    expect(second.locator("#count")).to_have_text("step 1 of 200")
    expect(first.locator("dl")).to_contain_text("Value")


def test_agents_results_and_stored_runs_print_briefly(tmp_path):
    env = gym.make("BerryGym/BerrySmall-v0")
    agent = make_agent("q", env)
    result = Runner(env, agent).run(steps=201, out=tmp_path)
    assert repr(agent).startswith("QAgent(")
    assert repr(result).startswith("finished: 2 episodes, 201 steps, mean_reward ")
    assert repr(berry_gym.load(tmp_path)) == f"{tmp_path.name}, q on BerrySmall, {result}"
    assert max(len(repr(agent)), len(repr(result))) < 250


def test_a_long_episode_of_the_large_world_is_a_small_file():
    env = gym.make("BerryGym/Berry-v0")
    Runner(env, agent := make_agent("q", env)).run(episodes=2)
    viewer = berry_gym.watch(agent, env)
    assert "1,600 steps" in repr(viewer)
    assert len(viewer.html().encode()) < 1_000_000


def test_a_run_without_decisions_and_a_taken_folder_name_the_way_out(corridor, spy, tmp_path):
    runner = Runner(corridor(), spy())
    runner.run(episodes=1, out=tmp_path / "out")
    with pytest.raises(ValueError, match="decisions=True"):
        berry_gym.load(tmp_path / "out").why(1)
    runner.run(episodes=1, out=tmp_path / "out-2")
    for again in (lambda out: runner.run(out=out), lambda out: berry_gym.compare(["q"], "BerrySmall", out=out)):
        with pytest.raises(FileExistsError, match=f"such as {tmp_path / 'out-3'}"):
            again(tmp_path / "out")
