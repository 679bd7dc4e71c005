"""Each tracker with its real client, on local files only."""

import base64
import json
import os
import shutil
import sys
import warnings
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from matplotlib.figure import Figure

import berry_gym
from berry_gym import Runner, make_agent
from berry_gym.callbacks import Evaluation, MlflowLogger, NeptuneLogger, TensorBoardLogger

pytestmark = pytest.mark.filterwarnings("error:.*Logger failed", "ignore::DeprecationWarning")
TOKEN = "s3cr3t-t0ken"


@pytest.fixture(autouse=True)
def offline(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    for name in ("NEPTUNE_PROJECT", "NEPTUNE_API_TOKEN", "NEPTUNE_MODE", "MLFLOW_TRACKING_URI"):
        monkeypatch.delenv(name, raising=False)
    for name in ("MLFLOW_RUN_ID", "MLFLOW_EXPERIMENT_ID", "MLFLOW_EXPERIMENT_NAME"):
        monkeypatch.setenv(name, "")  # So that what MLflow sets is undone.
        monkeypatch.delenv(name)


@pytest.fixture(scope="module")
def empty_mlflow_store(tmp_path_factory):
    """MLflow takes seconds to make a store."""
    path = tmp_path_factory.mktemp("mlflow") / "mlflow.db"
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(path.parent)
        patch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
        import mlflow

        mlflow.MlflowClient(f"sqlite:///{path}").search_experiments()
    return path


@pytest.fixture
def mlflow_store(empty_mlflow_store, tmp_path):
    shutil.copy(empty_mlflow_store, tmp_path)


def run(tracker, **arguments):
    env = gym.make("BerryGym/DrunkDwarf-v0", ticks=60)
    agent = make_agent("random", env)
    agent.stats = lambda: {"share chosen (%)": 0.25, "note": "text"}
    return Runner(env, agent).run(episodes=4, seed=3, callbacks=[tracker], **arguments)


def expected_rewards(result):
    assert result.episodes.reward.nunique() > 1
    return list(zip(result.episodes.total_steps, result.episodes.reward, strict=True))


def read_neptune():
    (log,) = Path(".neptune/offline").glob("*/data-1.log")
    found = {}
    for operation in (json.loads(line)["obj"] for line in log.read_text().splitlines()):
        name = "/".join(operation["path"])
        if operation["type"] == "LogFloats":
            found.setdefault(name, []).extend((value["step"], value["value"]) for value in operation["values"])
        else:
            found[name] = operation.get("value", operation)
    return found


def read_tensorboard(folder):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    return EventAccumulator(str(folder)).Reload()


def test_neptune_offline_holds_settings_series_and_the_gif():
    result = run(NeptuneLogger())
    found = read_neptune()
    assert found["train/episode_reward"] == expected_rewards(result)
    assert found["train/total_reward"][-1][1] == result.episodes.reward.sum()
    assert found["train/avg_ep_reward"] == [(result.steps, result.mean_reward)]
    assert found["train/completed_rate"] == [(result.steps, result.success_rate)]
    assert (found["parameters/seed"], found["parameters/agent/name"]) == (3, "random")
    (gif,) = Path(".neptune").rglob(found["train/last_episode"]["tmp_file_name"])
    assert gif.read_bytes().startswith(b"GIF89a")
    assert found["source_code/files"]["file_globs"] == []


def test_a_users_neptune_run_stays_open_and_takes_a_curriculum_and_a_second_run(corridor, spy):
    import neptune

    with neptune.init_run(mode="offline", capture_hardware_metrics=False, source_files=[], git_ref=False) as own:
        tracker = NeptuneLogger(own)
        Runner([corridor(2), corridor(9)], spy()).run(episodes=1, max_steps=4, callbacks=[tracker])
        Runner(corridor(2), spy()).run(episodes=1, callbacks=[tracker])
        own["mine"] = 1
    found = read_neptune()
    assert found["train/episode_reward"] == [(2, 1), (6, 0), (8, 1)]
    assert (found["train/0/completed_rate"], found["train/1/completed_rate"], found["mine"]) == ([(2, 1)], [(6, 0)], 1)


@pytest.mark.parametrize(
    ("project", "wish", "mode"),
    [
        ("team/berries", "", "async"),
        ("", "", "offline"),
        ("team/berries", "offline", "offline"),
        ("", "sync", "offline"),
    ],
)
def test_neptune_goes_online_only_when_asked_and_the_token_leaks_nowhere(project, wish, mode, monkeypatch, capfd):
    monkeypatch.setenv("NEPTUNE_MODE", wish)
    asked = []

    def refuse(**options):
        asked.append(options["mode"])
        raise ConnectionError(f"Nobody answers to {options['api_token']}")

    monkeypatch.setattr("neptune.init_run", refuse)
    monkeypatch.setenv("NEPTUNE_PROJECT", project)
    monkeypatch.setenv("NEPTUNE_API_TOKEN", TOKEN)
    with pytest.warns(UserWarning, match=r"Nobody answers to \*\*\*$") as caught:
        result = run(NeptuneLogger(), out="run")
    assert (asked[0], len(caught), result.status) == (mode, 1, "finished")
    assert TOKEN not in "".join([*capfd.readouterr(), *(path.read_text() for path in Path("run").iterdir())])


@pytest.mark.usefixtures("mlflow_store")
def test_mlflow_on_sqlite_holds_the_same_and_joins_an_active_run(monkeypatch, tmp_path, corridor, spy):
    import mlflow

    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/mlflow.db")
    tracker, client = MlflowLogger(), mlflow.MlflowClient()
    result = run(tracker)
    history = client.get_metric_history(tracker.run_id, "train/episode_reward")
    assert [(metric.step, metric.value) for metric in history] == expected_rewards(result)
    stored = client.get_run(tracker.run_id)
    assert (stored.info.status, stored.data.params["seed"]) == ("FINISHED", "3")
    assert stored.data.metrics["agent/share_chosen____"] == 0.25
    assert Path(client.download_artifacts(tracker.run_id, "train/last_episode.gif")).read_bytes().startswith(b"GIF89a")

    with mlflow.start_run() as own:
        mlflow.log_param("seed", "mine")
        Runner(corridor(), spy()).run(episodes=1, callbacks=[MlflowLogger()])
        stored = client.get_run(own.info.run_id)
    assert (stored.info.status, stored.data.metrics["train/episode_reward"]) == ("RUNNING", 1)
    assert (stored.data.params["seed"], stored.data.params["parameters-2/seed"]) == ("mine", "0")


@pytest.mark.usefixtures("mlflow_store")
def test_mlflow_takes_the_users_experiment_and_run_and_compare_makes_children(monkeypatch, tmp_path, no_report):
    import mlflow

    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/mlflow.db")
    monkeypatch.setattr("mlflow.tracking.fluent._active_experiment_id", None)
    client = mlflow.MlflowClient()
    mine = mlflow.set_experiment("mine").experiment_id
    run(tracker := MlflowLogger())
    assert client.get_run(tracker.run_id).info.experiment_id == mine

    parent = client.create_run(mine).info.run_id
    monkeypatch.setenv("MLFLOW_RUN_ID", parent)
    run(MlflowLogger())
    assert "train/episode_reward" in client.get_run(parent).data.metrics

    card = berry_gym.compare(["random"], "DrunkDwarf", seeds=2, steps=9, episodes=1, log="mlflow", out="c", workers=1)
    children = [client.get_run(place) for place in card.logs.place]
    assert [child.info.run_name for child in children] == ["random-DrunkDwarf-seed1000", "random-DrunkDwarf-seed1001"]
    assert {child.data.tags["mlflow.parentRunId"] for child in children} == {parent}
    assert [child.data.metrics["eval/reward"] for child in children] == card.results.query(
        "role == 'agent'"
    ).reward.tolist()


def test_an_offline_neptune_run_is_named_found_from_the_run_folder_and_read_back(corridor, spy):
    result = Runner(corridor(), spy()).run(episodes=3, out="run", callbacks=[NeptuneLogger(name="first try")])
    place = berry_gym.load("run").logs["neptune"]
    table = berry_gym.load(place)
    assert set(table.run) == {"first try"}
    assert table.step.tolist() == table["agent/learned"].tolist() == [3, 6, 9]
    assert table["train/episode_reward"].tolist() == result.episodes.reward.tolist()

    (log,) = place.glob("data-*.log")
    log.write_bytes(log.read_bytes() + b'{"obj": {"ty')
    assert berry_gym.load(".neptune").equals(table)
    log.write_bytes(log.read_bytes() + b"\n")
    with pytest.raises(ValueError, match="damaged: line"):
        berry_gym.load(place)


def test_two_loggers_put_two_worlds_into_one_neptune_run():
    import neptune

    with neptune.init_run(mode="offline", capture_hardware_metrics=False, source_files=[], git_ref=False) as own:
        for world, ticks in (("BerrySmall", 3), ("DrunkDwarf", 4)):
            env = gym.make(f"BerryGym/{world}-v0", ticks=ticks)
            Runner(env, make_agent("random", env)).run(episodes=2, callbacks=[NeptuneLogger(own)])
    found = read_neptune()
    assert [step for step, _ in found["train/episode_reward"]] == [3, 6, 10, 14]
    assert (found["parameters/levels/0/name"], found["parameters-2/levels/0/name"]) == ("BerrySmall", "DrunkDwarf")


def test_compare_logs_each_run_with_its_checkpoints(no_report):
    small = {"seeds": 2, "steps": 40, "episodes": 1, "arguments": {"ticks": 10}, "workers": 1}
    card = berry_gym.compare(["q"], "BerrySmall", checkpoints=2, log=["neptune", "tensorboard"], out="card", **small)
    table = berry_gym.load(".neptune").dropna(subset="eval/probe").sort_values(["run", "step"])
    assert table.run.unique().tolist() == ["q-BerrySmall-seed1000", "q-BerrySmall-seed1001"]
    assert table[["step", "eval/probe"]].to_numpy().tolist() == card.checkpoints[["step", "probe"]].to_numpy().tolist()
    events = read_tensorboard("card/tensorboard/q-BerrySmall-seed1001")
    assert [event.step for event in events.Scalars("train/episode_reward")] == [10, 20, 30, 40]


@pytest.mark.parametrize(("log", "cause"), [("neptun", "neptune"), (NeptuneLogger, "tracker of its own")])
def test_a_bad_log_is_refused_before_anything_is_stored(log, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        berry_gym.compare(["q"], "BerrySmall", log=[log() if callable(log) else log], out="card")
    assert not Path("card").exists()


def test_quick_tensorboard_runs_get_a_folder_each(corridor, spy):
    for _ in range(6):
        Runner(corridor(), spy()).run(episodes=1, callbacks=[TensorBoardLogger()])
    assert len(list(Path("runs").iterdir())) == 6


def test_tensorboard_writes_event_files_into_the_run_folder():
    result = run(TensorBoardLogger(), out="run")
    events = read_tensorboard("run/tensorboard")
    assert [(event.step, event.value) for event in events.Scalars("train/episode_reward")] == expected_rewards(result)
    assert events.Images("train/last_episode")[0].encoded_image_string.startswith(b"GIF89a")
    assert b'"seed": 3' in events.Tensors("parameters")[0].tensor_proto.string_val[0]


def test_trackers_run_inside_sb3s_learn():
    from stable_baselines3 import DQN

    import baselines

    model = DQN("MlpPolicy", "CartPole-v1", buffer_size=100, seed=0)
    model.learn(80, callback=baselines.sb3_callback([TensorBoardLogger("events"), NeptuneLogger()]))
    rewards = [episode["r"] for episode in model.ep_info_buffer]
    assert len(rewards) > 1
    assert [event.value for event in read_tensorboard("events").Scalars("train/episode_reward")] == rewards
    assert [value for _, value in read_neptune()["train/episode_reward"]] == rewards
    assert read_neptune()["parameters/agent/settings/algorithm"] == "DQN"


@pytest.mark.parametrize("action", ["always", "error"])
def test_a_tracker_that_breaks_in_mid_run_warns_once_and_the_local_record_is_whole(action):
    class Broken(dict):
        def __getitem__(self, name):
            raise OSError("No route to https://me:hunter2@tracker.invalid")

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter(action)
        run(NeptuneLogger(Broken()), out="run")
    messages = [str(warning.message) for warning in caught if "Logger" in str(warning.message)]
    assert [message.endswith("https://***@tracker.invalid") for message in messages] == [True] * (action == "always")
    assert (berry_gym.load("run").result.status, len(berry_gym.load("run").episodes)) == ("finished", 4)


def test_a_missing_client_is_refused_before_the_run(monkeypatch):
    monkeypatch.setitem(sys.modules, "mlflow", None)
    with pytest.raises(ModuleNotFoundError, match=r"\[mlflow\]"):
        MlflowLogger()


def token_for(address):
    return base64.b64encode(json.dumps({"api_address": address, "api_key": "key"}).encode()).decode()


@pytest.fixture
def modes_asked(monkeypatch):
    """Of the real client, which is kept from going online."""
    import neptune

    asked, init_run = [], neptune.init_run

    def offline_only(**options):
        asked.append(options["mode"])
        if options["mode"] != "offline":
            raise ConnectionError("Nobody answers")
        return init_run(**options)

    monkeypatch.setattr("neptune.init_run", offline_only)
    return asked


@pytest.mark.parametrize(
    ("token", "options", "modes", "why"),
    [
        (token_for("https://app.neptune.ai"), {}, ["offline"], "has closed"),
        (token_for("https://UI.neptune.ai:443/") + "\n", {"mode": "sync"}, ["offline"], "has closed"),
        ("ANONYMOUS", {}, ["offline"], "has closed"),
        (token_for("https://neptune.ai.invalid"), {}, ["async", "offline"], "Nobody answers"),
    ],
)
def test_neptune_logs_offline_and_says_so_where_it_cannot_log_online(
    token, options, modes, why, modes_asked, monkeypatch, corridor, spy
):
    monkeypatch.setenv("NEPTUNE_PROJECT", "team/berries")
    monkeypatch.setenv("NEPTUNE_API_TOKEN", token)
    with pytest.warns(match=f"logs offline, under .*{why}"):
        Runner(corridor(), spy()).run(episodes=2, callbacks=[NeptuneLogger(**options)])
    assert modes_asked == modes
    assert read_neptune()["train/episode_reward"] == [(3, 1), (6, 1)]


def test_the_offline_neptune_runs_of_a_sweep_are_read_apart_with_their_settings():
    for rate, ticks in ((0.3, 5), (0.1, 5), (0.2, 4)):
        env = gym.make("BerryGym/BerrySmall-v0", ticks=ticks)
        agent = make_agent("random", env)
        agent.settings = {"rate": rate}
        Runner(env, agent).run(episodes=2, callbacks=[NeptuneLogger()])
    table = berry_gym.load(".neptune")
    columns = ["step", "parameters/agent/settings/rate", "parameters/levels/0/world/ticks"]
    assert {name: rows[columns].to_numpy().tolist() for name, rows in table.groupby("run")} == {
        "random-BerrySmall-seed0": [[5, 0.3, 5], [10, 0.3, 5]],
        "random-BerrySmall-seed0 (2)": [[5, 0.1, 5], [10, 0.1, 5]],
        "random-BerrySmall-seed0 (3)": [[4, 0.2, 4], [8, 0.2, 4]],
    }
    assert len(table.columns) < 40


@pytest.mark.usefixtures("mlflow_store")
def test_mlflow_logs_beside_its_deleted_experiment_and_refuses_a_deleted_one_of_the_users(tmp_path, corridor, spy):
    import mlflow

    uri = f"sqlite:///{tmp_path}/mlflow.db"
    client = mlflow.MlflowClient(uri)
    for name in ("berry-gym", "mine"):
        client.delete_experiment(client.create_experiment(name))
    runner = Runner(corridor(), spy())
    runner.run(episodes=1, callbacks=[tracker := MlflowLogger(tracking_uri=uri)])
    logged = client.get_run(tracker.run_id)
    assert logged.data.metrics["train/episode_reward"] == 1
    assert client.get_experiment(logged.info.experiment_id).name == "berry-gym-2"

    client.delete_run(tracker.run_id)
    for arguments, cause in [
        ({"experiment": "mine"}, "'mine' was deleted.*experiment="),
        ({"run_id": tracker.run_id}, "was deleted.*run_id="),
        ({"run_id": "0" * 32}, "not found.*run_id="),
    ]:
        with pytest.raises(ValueError, match=cause):  # The folder stays free for the next call.
            runner.run(out="run", callbacks=[TensorBoardLogger(), MlflowLogger(tracking_uri=uri, **arguments)])
    assert not any(Path("run").iterdir())


def test_a_wrong_option_for_neptune_is_refused_before_the_first_step(corridor, spy):
    with pytest.raises(ValueError, match=r"NeptuneLogger cannot log this run.*tagz"):
        Runner(corridor(), agent := spy()).run(callbacks=[NeptuneLogger(tagz=["first"])])
    assert agent.asked == 0


@pytest.mark.usefixtures("mlflow_store")
def test_trackers_go_on_in_their_folders_after_a_change_of_the_working_folder(tmp_path):
    import mlflow

    class Wander:
        def on_step(self, step):
            os.chdir(tmp_path / "elsewhere")

    (tmp_path / "elsewhere").mkdir()
    trackers = [MlflowLogger(), NeptuneLogger(), TensorBoardLogger("events")]
    env = gym.make("BerryGym/DrunkDwarf-v0", ticks=5)
    Runner(env, make_agent("random", env)).run(episodes=2, callbacks=[*trackers, Wander()])
    assert not any(Path().iterdir())
    os.chdir(tmp_path)
    assert [step for step, _ in read_neptune()["train/episode_reward"]] == [5, 10]
    assert any(Path(".neptune").rglob(read_neptune()["train/last_episode"]["tmp_file_name"]))
    assert [event.step for event in read_tensorboard("events").Scalars("train/episode_reward")] == [5, 10]
    client = mlflow.MlflowClient()
    assert [metric.step for metric in client.get_metric_history(trackers[0].run_id, "train/episode_reward")] == [5, 10]
    assert len(client.list_artifacts(trackers[0].run_id, "train")) == 1


@pytest.mark.usefixtures("mlflow_store")
def test_a_callback_logs_numbers_and_figures_of_its_own_to_each_tracker_from_any_hook(corridor, spy):
    import mlflow

    class Mine:
        def on_run_start(self, record):
            self.log = record.log
            self.log({"mine/size": np.float32(0.5)}, 0)
            with pytest.raises(TypeError, match="'mine/note' is a str"):
                self.log({"mine/note": "text"}, 0)

        def on_run_end(self, record):
            self.log({"mine/size": 2, "mine/plot": Figure(figsize=(1, 1))}, record.result.steps)

    trackers = [NeptuneLogger(), TensorBoardLogger("events"), MlflowLogger(tracking_uri="sqlite:///mlflow.db")]
    callbacks = [Mine(), Evaluation(3, episodes=1), *trackers, Mine()]
    Runner(corridor(), spy()).run(episodes=2, callbacks=callbacks)
    neptune, events, client = read_neptune(), read_tensorboard("events"), mlflow.MlflowClient("sqlite:///mlflow.db")
    for name, expected in {"mine/size": [(0, 0.5), (6, 2)], "eval/reward": [(3, 1), (6, 1)]}.items():
        assert neptune[name] == expected
        assert [(event.step, event.value) for event in events.Scalars(name)] == expected
        assert [(each.step, each.value) for each in client.get_metric_history(trackers[2].run_id, name)] == expected
    assert neptune["mine/plot"]["type"] == "LogImages"
    assert events.Images("mine/plot")[0].encoded_image_string.startswith(b"\x89PNG")
    assert [each.path for each in client.list_artifacts(trackers[2].run_id, "mine/plot")] == ["mine/plot/6.png"]
    assert berry_gym.load(".neptune")["mine/size"].dropna().tolist() == [0.5, 2]
