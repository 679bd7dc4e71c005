"""`berry-gym play`."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from typing import Annotated, Any

import typer

from berry_gym.agents.registry import parse_settings
from berry_gym.cli.options import WORLD_HELP, Settings

ARROWS = {"\x1b[A": "w", "\x1b[D": "a", "\x1b[B": "s", "\x1b[C": "d", "àH": "w", "àK": "a", "àP": "s", "àM": "d"}
CLEAR = "\x1b[2J\x1b[H"
KEYS = {"forward": "w", "left": "a", "right": "d", "north": "w", "west": "a", "south": "s", "east": "d", "use": " "}


def play(
    world: Annotated[str, typer.Argument(help=WORLD_HELP)],
    seed: Annotated[int, typer.Option(help="Of the first map.")] = 0,
    settings: Settings = None,
) -> None:
    """Play a world by keyboard: arrows or w a s d move, space uses, n starts a new map, q quits.

    Example: berry-gym play drunk-dwarf --set level=2
    """
    from berry_gym.envs.catalogue import make_world

    env: Any = make_world(world, **parse_settings(settings or ()), render_mode="ansi")
    legend = getattr(env.unwrapped, "legend", None)
    names = legend.actions if legend else [str(n) for n in range(min(10, env.action_space.n))]
    actions = {KEYS.get(name, name): number for number, name in enumerate(names)}
    guide = "  ".join(f"[{key.strip() or 'space'}] {names[number]}" for key, number in actions.items())
    guide += "  [n] new map  [q] quit"
    if legend:
        guide = "  ".join(f"{kind.letter} {kind.name}" for kind in env.unwrapped.world.kinds) + f"\n{guide}"
    env.reset(seed=seed)
    total, news, over = 0.0, "", False

    def screen() -> str:
        return f"{env.render()}reward {total:g}  {news}\n\n{guide}"

    for key in _keys(screen):
        if key == "n":
            env.reset()
            total, news, over = 0.0, "", False
        elif key in actions and not over:
            _, reward, terminated, truncated, info = env.step(actions[key])
            total, over = total + reward, terminated or truncated
            news = f"({reward:+g})" * bool(reward)
            if over:
                news += " You won." if info.get("is_success") else " Time is up." if truncated else " The end."


def _keys(screen: Callable[[], str]) -> Iterator[str]:
    """Show the screen, then wait for a key, until q or the end of the input."""
    while True:
        typer.echo(CLEAR + screen())  # which drops the escape codes where the output is no terminal
        try:
            pressed = typer.getchar() if sys.stdin.isatty() else sys.stdin.read(1)
        except EOFError:
            return
        for arrow, letter in ARROWS.items():
            pressed = pressed.replace(arrow, letter)
        keys, quits, _ = pressed.lower().partition("q")  # a held key arrives several at a time
        yield from keys
        if quits or not pressed:
            return
