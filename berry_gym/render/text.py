"""A simulation as text. With one agent, the map part can be passed back as `map=`."""

from __future__ import annotations

from itertools import zip_longest

from berry_gym.engine.view import Body, View
from berry_gym.language.world import STARTS


def text(view: View) -> str:
    """The map in letters, and a line of status for each agent."""
    width, height = view.world.size
    letters = {kind.name: kind.letter for kind in view.world.kinds}
    rows = [["."] * width for _ in range(height)]
    for thing in view.objects():
        rows[thing.y][thing.x] = letters[thing.kind]
    bodies = view.bodies()
    lines = [f"tick {view.tick}"] if len(bodies) > 1 else []
    for number, body in enumerate(bodies):
        status = [f"agent {number}" if len(bodies) > 1 else f"tick {view.tick}", f"health {body.health:.1f}"]
        status += status_words(view, body)
        status += [f"on {kind}" for kind, letter in letters.items() if letter == rows[body.y][body.x]][:1]
        lines.append("  ".join(status))
    for body in bodies:
        rows[body.y][body.x] = STARTS[body.heading] if body.health else "†"
    return "\n".join([*map(" ".join, rows), *lines]) + "\n"


def status_words(view: View, body: Body) -> list[str]:
    """Phrases for a body's visible timers and items, the visible flags that are on, and the visible choices."""
    legend = view.legend
    items = sorted(body.items.intersection(legend.items))
    flags = [flag for flag in legend.plain_flags if flag in view.flags]
    words = [f"{timer} {left}" for timer, left in body.timers.items() if timer in legend.timers]
    words += [f"{label} {', '.join(names)}" for label, names in (("holds", items), ("on:", flags)) if names]
    return words + choice_words(view)


def choice_words(view: View) -> list[str]:
    """A phrase for the value of each visible choice."""
    return [f"{name}: {value}" for name, value in view.legend.values_shown(view.flags).items()]


def texts_side_by_side(texts: dict[str, str]) -> str:
    """Several texts as one, each under its title. A single text gets no title."""
    if len(texts) == 1:
        return next(iter(texts.values()))
    columns = [[title, *each.splitlines()] for title, each in texts.items()]
    width = max(36, *(len(line) + 4 for column in columns for line in column))
    return "".join(
        "".join(cell.ljust(width) for cell in row).rstrip() + "\n" for row in zip_longest(*columns, fillvalue="")
    )
