"""The commands for one agent or one run (list, play, run, replay, explain, diagnose), and shared options."""

from __future__ import annotations

import inspect
import json
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, redirect_stdout
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import berry_gym
from berry_gym.agents import optional
from berry_gym.agents.envs import AnyEnv
from berry_gym.agents.registry import agent_names, make_agent, parse_settings, resolve
from berry_gym.language.world import World
from berry_gym.storage import plain, user_path, write_whole
from berry_gym.types import Json

if TYPE_CHECKING:
    import networkx as nx


WORLD_HELP = "A name from `berry-gym list` in any letter case, a Gymnasium id, or module:NAME of your own world."
AGENT_HELP = "A name from `berry-gym list`, or module:Class. Settings follow a colon: dqn:gamma=0.95,batch_size=64."
Settings = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="An argument of the world. Repeatable.")
]
Log = Annotated[
    list[str] | None, typer.Option(metavar="NAME", help="Log to neptune, mlflow or tensorboard. Repeatable.")
]
RunFolder = Annotated[Path, typer.Argument(help="A folder that `berry-gym run --out` wrote.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print the results as JSON.")]


def print_json(value: object) -> None:
    print(json.dumps(plain(value), indent=1))


def opens_a_folder(command: Callable[..., None]) -> Callable[..., None]:
    """Decorate a command that reads a `folder`. Nothing is imported from there, even if it is the working folder."""

    @wraps(command)
    def guarded(folder: Path, **options: object) -> None:
        folder = user_path(folder)
        from berry_gym.run.folder import opening

        with opening(folder):
            command(folder, **options)

    return guarded


ARROWS = {"\x1b[A": "w", "\x1b[D": "a", "\x1b[B": "s", "\x1b[C": "d", "àH": "w", "àK": "a", "àP": "s", "àM": "d"}
CLEAR = "\x1b[2J\x1b[H"
KEYS = {"forward": "w", "left": "a", "right": "d", "north": "w", "west": "a", "south": "s", "east": "d", "use": " "}


def listing(as_json: AsJson = False) -> None:
    """List the worlds, agents, abilities and exam tasks.

    Example: berry-gym list
    """
    from berry_gym.benchmark.abilities import ABILITIES
    from berry_gym.envs.arguments import build_world, short_name, world_ids
    from berry_gym.envs.ids import META_TASKS
    from berry_gym.tasks import TASKS

    worlds = {short_name(env_id): _about_world(build_world(env_id)) for env_id in world_ids()}
    groups = {
        "worlds": worlds | {name: f"No map. {question}" for name, question in META_TASKS.items()},
        "agents": {name: _about_agent(name) for name in agent_names()},
        "abilities": {ability.name: ability.about.split(". ")[0].rstrip(".") + "." for ability in ABILITIES},
        "tasks": {name: f"Defeats {task.shortcut}." for name, task in TASKS.items()},
    }
    if as_json:
        print_json(groups)
        return
    width = max(len(name) for group in groups.values() for name in group)
    for title, group in groups.items():
        print(title.capitalize(), *(f"  {name:{width}}  {about}" for name, about in group.items()), sep="\n")


def play(
    world: Annotated[str, typer.Argument(help=WORLD_HELP)],
    seed: Annotated[int, typer.Option(help="The seed of the first map.")] = 0,
    settings: Settings = None,
) -> None:
    """Play a world by keyboard.

    The arrow keys or w, a, s and d move. Space uses the object underfoot, n starts a new map, and q quits.

    Example: berry-gym play drunk-dwarf --set level=2
    """
    from berry_gym.envs.catalogue import make_world

    env: AnyEnv = make_world(world, **parse_settings(settings or ()), render_mode="ansi")
    legend = getattr(env.unwrapped, "legend", None)
    names = legend.actions if legend else [str(n) for n in range(min(10, env.action_space.n))]
    actions = {KEYS.get(name, name): number for number, name in enumerate(names)}
    guide = "  ".join(f"[{key.strip() or 'space'}] {names[number]}" for key, number in actions.items())
    guide += "  [n] new map  [q] quit"
    if legend:
        guide = "  ".join(f"{kind.letter} {kind.name}" for kind in env.unwrapped.world.kinds) + f"\n{guide}"
    env.reset(seed=seed)
    total, message, is_over = 0.0, "", False

    def screen() -> str:
        return f"{env.render()}reward {total:g}  {message}\n\n{guide}"

    for key in _keys(screen):
        if key == "n":
            env.reset()
            total, message, is_over = 0.0, "", False
        elif key in actions and not is_over:
            _, reward, terminated, truncated, info = env.step(actions[key])
            total += reward
            is_over = terminated or truncated
            message = f"({reward:+g})" if reward else ""
            if is_over and info.get("is_success"):
                message += " You won."
            elif is_over:
                message += " Time is up." if truncated else " The end."


def run(
    world: Annotated[str, typer.Argument(help=WORLD_HELP)],
    agent: Annotated[str, typer.Option(help=AGENT_HELP)] = "nars",
    episodes: Annotated[int | None, typer.Option(help="The number of training episodes.  [default: 50]")] = None,
    steps: Annotated[int | None, typer.Option(help="The number of training steps, instead of --episodes.")] = None,
    max_steps: Annotated[int | None, typer.Option(help="Truncate each episode after this many steps.")] = None,
    seed: Annotated[int, typer.Option(help="The seed of the maps and of the agent.")] = 0,
    out: Annotated[Path | None, typer.Option(help="A new folder in which to store the run and the agent.")] = None,
    settings: Settings = None,
    log: Log = None,
    decisions: Annotated[bool, typer.Option("--decisions", help="Store the agent's reasons for each action.")] = False,
    as_json: AsJson = False,
) -> None:
    """Train one agent on one world.

    Example: berry-gym run berry-small --agent nars:view_radius=5 --episodes 20 --out out/first
    """
    from berry_gym.envs.catalogue import make_world
    from berry_gym.run.trackers import tracker_called
    from berry_gym.run.writer import refuse_if_used

    loggers = [tracker_called(name) for name in dict.fromkeys(log or ())]
    if out is not None:
        out = user_path(out)
        refuse_if_used(out)
    with ExitStack() as stack:
        # What agents and trackers print must not get into the results.
        stack.enter_context(redirect_stdout(sys.stderr))
        env = stack.enter_context(closing(make_world(world, **parse_settings(settings or ()))))
        trackers = [logger() for logger in loggers]
        runner = berry_gym.Runner(env, make_agent(agent, env, seed=seed))
        stack.callback(optional.method(runner.agent, "close"))
        try:
            runner.run(
                episodes, steps=steps, max_steps=max_steps, seed=seed, out=out, callbacks=trackers, decisions=decisions
            )
        except KeyboardInterrupt:
            if runner.result.status != "interrupted":
                raise
        except OSError as error:
            if runner.save_error is None or error.__cause__ is not runner.save_error:
                raise  # Otherwise the episodes are whole, and are shown before the error.
    result = runner.result
    privileged = optional.is_privileged(runner.agent)
    if as_json:
        print_json({"agent": agent, "privileged": privileged, **result.summary(), "out": out})
    else:
        print(f"{agent}{' (privileged)' if privileged else ''} {result}")
        if out is not None and runner.save_error is None:
            print(f"Stored in {out}")
    if runner.save_error is not None:
        raise OSError(f"The episodes are in {out}, but the agent's final state is not: {runner.save_error}")
    if result.status == "interrupted":
        raise typer.Exit(130)


@opens_a_folder
def replay(
    folder: RunFolder,
    episode: Annotated[int, typer.Option(help="The episode's number, from 0. -1 is the last.")] = -1,
    constants: Annotated[
        list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Change a constant of the world.")
    ] = None,
    without: Annotated[list[str] | None, typer.Option(metavar="RULE", help="Switch off a rule of the world.")] = None,
    do: Annotated[list[str] | None, typer.Option(metavar="VARIABLE=VALUE", help="Intervene on a variable.")] = None,
    at: Annotated[int, typer.Option(help="The tick, from 0, at which the changes take effect.")] = 0,
    policy: Annotated[bool, typer.Option("--policy", help="Let the saved agent choose the actions.")] = False,
    gif: Annotated[Path | None, typer.Option(help="Write a GIF. Only another GIF is overwritten.")] = None,
    html: Annotated[Path | None, typer.Option(help="Write an HTML page that steps through the episode.")] = None,
    as_json: AsJson = False,
) -> None:
    """Replay a stored episode, or its counterfactual.

    The maps are printed, unless you give --gif, --html or --json. With --set, --without or --do, the episode is shown
    beside its counterfactual: the changed world, with the same random noise and the same actions.

    Example: berry-gym replay out/first --without toxic --gif out/both.gif
    """
    from berry_gym.render.frames import gif_bytes
    from berry_gym.run.folder import read_run
    from berry_gym.run.replay import replay_episode

    change = berry_gym.Change(
        constants=parse_settings(constants or ()),
        rules=dict.fromkeys(without or ()),
        variables=parse_settings(do or ()),
        at=at,
    )
    changed = change if constants or without or do else None
    if html and (changed or policy):
        raise ValueError("--html shows only the stored episode. With a change or --policy, use --gif.")
    if gif:
        gif = user_path(gif)
        _refuse_unless_gif(gif)
    if html:
        berry_gym.watch(folder, episode=episode).save(user_path(html))
    mode = None if as_json or html else "ansi"
    if gif:
        mode = "rgb_array"
    frames, summary = replay_episode(read_run(folder), episode, changed, policy, mode)
    if gif:
        write_whole(gif, gif_bytes(frames))
    else:
        for frame in frames:
            print(frame)
    if as_json:
        print_json(summary)
    else:
        print("\n".join(f"{name.replace('_', ' ')}: {_summary_line(value)}" for name, value in summary.items()))


@opens_a_folder
def explain(
    folder: RunFolder,
    step: Annotated[int | None, typer.Option(help="Explain the action at this step. Needs run --decisions.")] = None,
    as_json: AsJson = False,
) -> None:
    """Show what a stored agent has learned.

    If the agent has a causal graph, it is printed beside the true graph.

    Example: berry-gym explain out/first
    """
    from berry_gym.envs.catalogue import rebuild
    from berry_gym.run.folder import read_run

    stored = read_run(folder)
    if step is not None:
        show = print_json if as_json else _print_reasons
        show(stored.why(step))
        return
    name = stored.record["agent"]["name"]
    rows = stored.result.rows
    last_level = stored.record["levels"][rows[-1].level if rows else 0]
    with ExitStack() as stack:
        env = stack.enter_context(closing(rebuild(last_level)))
        agent = stored.load_agent(env)
        stack.callback(optional.method(agent, "close"))
        learned = optional.causal_graph(agent)
        if learned is None and not optional.has(agent, "explain"):
            raise ValueError(f"{name} has neither explain() nor causal_graph(). `berry-gym replay` shows what it did.")
        text = optional.method(agent, "explain")()
        if rows and stored.env_of(-1) != last_level:  # A callback changed the rules.
            env = stack.enter_context(closing(rebuild(stored.env_of(-1))))
        graphs = {} if learned is None else _graphs(learned, env)
    if as_json:
        print_json({"agent": name, "explanation": text, **graphs})
    else:
        heading = f"{name}, after {stored.step or stored.result.steps:,} steps"
        print("\n\n".join(filter(None, [heading, text, _side_by_side(graphs)])))


@opens_a_folder
def diagnose(
    folder: RunFolder,
    pairs: Annotated[int, typer.Option(help="Pairs of scenes for each kind of object and each variable.")] = 600,
    seed: Annotated[int, typer.Option(help="The seed of the scenes.")] = 0,
    figure: Annotated[Path | None, typer.Option(help="Write the figure to a .pdf, .svg or .png file.")] = None,
    as_latex: Annotated[bool, typer.Option("--latex", help="Print a LaTeX table.")] = False,
    as_json: AsJson = False,
) -> None:
    """Test a stored agent for causal confusion.

    This shows which variables change the agent's choice, beside the true causes. If the world draws new rules for each
    episode, the true causes are those of the run's last episode.

    Example: berry-gym diagnose out/first --figure out/diagnosis.pdf
    """
    from berry_gym.diagnosis.report import FIGURE_FORMATS
    from berry_gym.envs.catalogue import rebuild
    from berry_gym.run.folder import read_run

    if as_latex and as_json:
        raise ValueError("Give --latex or --json, and not both.")
    if figure and figure.suffix.lower() not in FIGURE_FORMATS:
        raise ValueError(f"--figure takes a name that ends in {', '.join(FIGURE_FORMATS)}; not {figure.name}.")
    stored = read_run(folder)
    if wrappers := stored.record.get("wrappers"):
        raise ValueError(
            f"The agent of {folder} played under {', '.join(wrappers)}, and a run stores only the bare env. In Python, "
            "wrap the env again and call berry_gym.diagnose(berry_gym.load(folder).load_agent(env), env)."
        )
    last_env = stored.env_of(-1) if stored.result.rows else stored.record["levels"][0]
    with ExitStack() as stack:
        stack.enter_context(redirect_stdout(sys.stderr))
        env = stack.enter_context(closing(rebuild(last_env)))
        if last_env.get("world", {}).get("choices"):  # The rules are those of the last episode's draw.
            env.reset(seed=stored.recording(-1).seed if stored.result.rows else seed)
        agent = stored.load_agent(env)
        stack.callback(optional.method(agent, "close"))
        found = berry_gym.diagnose(agent, env, pairs, seed)
    if as_json:
        print_json(found.to_json())
    else:
        print(found.to_latex() if as_latex else found)
    if figure:
        found.save(figure)


def _about_world(world: World) -> str:
    width, height = world.size
    question, question_mark, _ = world.about.partition("?")
    return f"{width}×{height}. {question}{question_mark}"


def _about_agent(name: str) -> str:
    try:
        maker = resolve(name)[0]
    except Exception as error:  # One broken plug-in must not hide the other agents.
        return f"Unavailable: {error}"
    summary = " ".join((inspect.getdoc(maker) or "").partition("\n\n")[0].split())
    return f"(privileged) {summary}" if getattr(maker, "privileged", False) is True else summary


def _keys(screen: Callable[[], str]) -> Iterator[str]:
    """Show the screen, then wait for a key, until q or the end of the input."""
    while True:
        typer.echo(CLEAR + screen())  # echo drops the escape codes if the output is not a terminal.
        try:
            pressed = typer.getchar() if sys.stdin.isatty() else sys.stdin.read(1)
        except EOFError:
            return
        for arrow, letter in ARROWS.items():
            pressed = pressed.replace(arrow, letter)
        keys, quits, _ = pressed.lower().partition("q")  # A key that is held down repeats within one read.
        yield from keys
        if quits or not pressed:
            return


def _refuse_unless_gif(path: Path) -> None:
    if not path.exists():
        return
    if path.is_file():
        with path.open("rb") as file:
            if file.read(4) in (b"", b"GIF8"):
                return
    raise FileExistsError(f"{path} is not a GIF, and is not overwritten. Give --gif another name.")


def _summary_line(value: Json | int | None) -> str:
    if isinstance(value, dict):
        return f"reward {value['reward']:g} in {value['steps']} steps"
    return "never" if value is None else f"tick {value}"


def _print_reasons(reasons: Json) -> None:
    for heading, value in reasons.items():
        if isinstance(value, list):
            print(f"{heading}:", *value, sep="\n  ")
        else:
            print(f"{heading}: {value}")


def _graphs(learned: nx.DiGraph, env: AnyEnv) -> Json:
    """The learned edges and, in one of our worlds with fixed rules, the true ones and the scores against those."""
    if not hasattr(env.unwrapped, "truth") or env.unwrapped.world.choices:
        return {"learned": sorted(learned.edges)}
    from berry_gym.truth.graph import grade, possible_links

    true = env.unwrapped.truth.graph()
    graded = grade(learned, true)
    return {
        "learned": sorted(learned.edges),
        "true": sorted(true.edges),
        "possible": sorted(possible_links(true)),
        "grade": {name: getattr(graded, name) for name in ("precision", "recall", "f1", "shd")},
    }


def _side_by_side(graphs: Json) -> str:
    columns = [name for name in ("learned", "true") if name in graphs]
    if not columns:
        return ""
    links = {f"{edge[0]} -> {edge[1]}": edge for name in columns for edge in graphs[name]}
    table = [["Causal link", *columns]]
    table += [[link, *(_verdict(graphs, name, edge) for name in columns)] for link, edge in sorted(links.items())]
    width = max(len(row[0]) for row in table)
    lines = ["  ".join([row[0].ljust(width), *(cell.ljust(7) for cell in row[1:])]).rstrip() for row in table]
    if "grade" in graphs:
        lines.append("Context links: " + ", ".join(f"{name} {score:.3g}" for name, score in graphs["grade"].items()))
    return "\n".join(lines)


def _verdict(graphs: Json, column: str, edge: tuple[str, str]) -> str:
    if column == "true" and edge in graphs["possible"]:
        return "possible"
    return "yes" if edge in graphs[column] else "no"
