"""The fold over conditions, and the analyses that are built on it."""

from itertools import product

import pytest

from berry_gym.language.analysis import satisfiable
from berry_gym.language.network import chance_of
from berry_gym.language.rules import literals, substituted
from berry_gym.worlds import SWITCHES, Chance, Not, On, Or, Rule, Tick

A, B, C = On("a"), On("b"), On("c")
NESTED = (A, Not(Or([B, Not(C)], Chance(0.25))))


def test_each_literal_has_the_value_that_pushes_the_whole_toward_the_wanted_one():
    assert literals(NESTED) == [(A, True), (B, False), (C, True), (Chance(0.25), False)]
    assert literals(NESTED, False) == [(test, not value) for test, value in literals(NESTED)]
    assert Rule("nested", Tick(), NESTED).tests == [A, B, C, Chance(0.25)]


@pytest.mark.parametrize(("a", "b", "c"), list(product((False, True), repeat=3)))
def test_a_condition_is_satisfiable_exactly_where_its_probability_allows(a, b, c):
    facts = frozenset(name for name, is_on in zip("abc", (a, b, c), strict=True) if is_on)
    chance = chance_of(SWITCHES, NESTED, facts)
    assert chance == (0.75 if a and not (b and not c) else 0)
    assert satisfiable(NESTED, True, lambda test, value: (test.flag in facts) == value) == (chance > 0)
    assert satisfiable(NESTED, False, lambda test, value: (test.flag in facts) == value)


def test_a_chance_of_0_or_1_and_an_empty_or_have_one_value():
    for never in (Chance(0), Not(Chance(1)), Or()):
        assert [satisfiable(never, wanted, lambda *_: True) for wanted in (True, False)] == [False, True]


def test_a_substitution_keeps_the_shape():
    changed = substituted(NESTED, lambda test: Not(A) if test == B else test)
    assert changed == (A, Not(Or([Not(A), Not(C)], Chance(0.25))))
