"""How an agent shows itself in a notebook cell."""

import reprlib

_SHORT = reprlib.Repr()
_SHORT.maxlist = _SHORT.maxdict = 4
_SHORT.maxstring = 40


def brief(agent: object) -> str:
    """An agent's repr: its class, and those of its settings that are not empty."""
    settings = getattr(agent, "settings", {})
    shown = [f"{name}={_SHORT.repr(value)}" for name, value in settings.items() if value not in (None, [], {})]
    return f"{type(agent).__name__}({', '.join(shown)})"
