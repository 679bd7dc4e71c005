"""`help()` of each public name says what it is and what it takes."""

import inspect
import re
from importlib import import_module

import pytest

MODULES = ["berry_gym", "berry_gym.worlds", "berry_gym.tasks", "berry_gym.callbacks", "baselines", "nars_agent"]


def public_callables(module):
    members = {name: getattr(import_module(module), name) for name in import_module(module).__all__}
    return {name: member for name, member in members.items() if inspect.isclass(member) or inspect.isfunction(member)}


def help_text(member):
    parts = [member, member.__init__] if inspect.isclass(member) else [member]
    return "\n".join(inspect.getdoc(part) or "" for part in parts)


def parameters(member):
    is_plain = inspect.isclass(member) and (issubclass(member, Exception) or getattr(member, "_is_protocol", False))
    return [] if is_plain else [name for name in inspect.signature(member).parameters if not name.startswith("_")]


@pytest.mark.parametrize("module", MODULES)
def test_each_public_name_describes_each_of_its_arguments(module):
    lacking = {}
    for name, member in public_callables(module).items():
        assert member.__doc__, name
        text = help_text(member)
        if missing := [
            each for each in parameters(member) if not re.search(rf"^ +[\w, *]*\b{each}\b[\w, ]*:", text, re.M)
        ]:
            lacking[name] = missing
    assert lacking == {}


@pytest.mark.parametrize("module", MODULES)
def test_each_public_method_has_a_docstring(module):
    classes = {name: member for name, member in public_callables(module).items() if inspect.isclass(member)}
    methods = {
        f"{name}.{attribute}": member
        for name, cls in classes.items()
        for attribute, member in inspect.getmembers(cls, inspect.isfunction)
        if not attribute.startswith("_") and member.__module__.startswith(tuple(MODULES))
    }
    assert [name for name, member in methods.items() if not inspect.getdoc(member)] == []
