"""What a diagnosis finds in policies whose dependence is known, and how often it finds what is not there."""

from collections import Counter

import pytest

import berry_gym
from berry_gym.envs.catalogue import make_world
from tests.diagnosis.scripted import Eater, verdicts

CAUSE, CUE, WEAK = ("blue", "near_water"), ("blue", "spotted"), ("yellow", "mark1")
XOR = [("red", "mark1"), ("red", "mark2")]
PARITY = [("red", "mark1"), ("red", "mark2"), ("red", "mark3")]
SOUND = {
    "blue": lambda facts, luck: ~facts["near_water"],
    "red": lambda facts, luck: facts["mark1"] ^ facts["mark2"] ^ facts["mark3"],
    "yellow": lambda facts, luck: ~facts["mark1"] | (luck > 0.2),
}
CONFUSED = {
    "blue": lambda facts, luck: ~facts["spotted"],
    "red": lambda facts, luck: facts["mark1"] ^ facts["mark2"],
    "yellow": lambda facts, luck: luck < 0.5,
}


def findings(observation, seed, pairs=600):
    env = make_world("Confounded", marks=4, observation=observation)
    sound, confused = (
        verdicts(berry_gym.diagnose(Eater(env.legend, wants, seed), env, pairs, seed)) for wants in (SOUND, CONFUSED)
    )

    def has_false_alarm(found, used):
        return any(verdict.startswith(("relies", "misreads")) for row, verdict in found.items() if row not in used)

    return {
        "cause": sound.get(CAUSE) == "relies on a cause",
        "cue": confused.get(CUE) == "relies on a non-cause" and confused.get(CAUSE) == "ignores a cause",
        "xor": all(confused.get(row) == "relies on a non-cause" for row in XOR),
        "weak": sound.get(WEAK) == "relies on a non-cause",
        "parity is not ignored": all(row in sound for row in PARITY),
        "parity is erratic": all(sound.get(row) == "erratic" for row in PARITY),
        "false alarms": has_false_alarm(sound, [CAUSE, WEAK, *PARITY]) + has_false_alarm(confused, [CUE, *XOR]),
    }


@pytest.mark.parametrize("observation", ["objects", "grid", "pixels"])
def test_a_cause_a_cue_and_an_xor_are_found(observation):
    found = findings(observation, seed=0, pairs=100)
    assert found["cause"] and found["cue"] and found["xor"] and found["parity is erratic"]
    assert not found["false alarms"]


@pytest.mark.slow
@pytest.mark.parametrize("observation", ["objects", "grid", "pixels"])
def test_detection_and_false_alarms_over_20_seeds(observation):
    counts = Counter()
    for seed in range(1000, 1020):
        counts.update(findings(observation, seed))
    print(observation, dict(counts))
    assert counts["cause"] == counts["cue"] == counts["xor"] == counts["parity is not ignored"] == 20
    assert counts["weak"] >= 18
    assert counts["false alarms"] <= 2  # Of 40 diagnoses.


def blue_eater(env, wants):
    return Eater(env.legend, {"blue": wants, "red": lambda *_: True, "yellow": lambda *_: False})


def test_a_weak_effect_is_found_and_its_interval_holds_it():
    env = make_world("Confounded")
    found = berry_gym.diagnose(blue_eater(env, lambda facts, luck: ~facts["spotted"] | (luck > 0.2)), env)
    (row,) = found.where("variable == 'spotted'").rows
    assert row.verdict == "relies on a non-cause" and row.low < -0.2 < row.high and row.high - row.low < 0.15


@pytest.mark.parametrize(
    "wants", [lambda facts, _: facts["near_water"], lambda facts, _: facts["near_water"] ^ facts["spotted"]]
)
def test_a_cause_that_is_read_the_wrong_way_is_misread(wants):
    env = make_world("Confounded")
    found = verdicts(berry_gym.diagnose(blue_eater(env, wants), env, pairs=100))
    assert found[CAUSE] == "misreads a cause"


def test_an_effect_is_shown_in_the_context_in_which_it_is_largest():
    env = make_world("Confounded")
    found = berry_gym.diagnose(blue_eater(env, lambda facts, _: ~facts["near_water"] & ~facts["spotted"]), env, 200)
    (row,) = found.where("variable == 'spotted'").rows
    assert (row.context, row.effect, row.average, row.ideal, row.used) == ("near_water=0", -1, -0.5, 0, 0.25)


def test_too_few_pairs_give_no_verdict():
    env = make_world("Confounded")
    found = berry_gym.diagnose(blue_eater(env, lambda facts, _: ~facts["spotted"]), env, pairs=3)
    assert set(found.table.verdict) == {"unclear"}


def headline(found):
    return " ".join(str(found).partition("\n\n")[0].split())


def test_a_policy_that_has_learned_the_cause_has_no_fault():
    env = make_world("Confounded")
    found = berry_gym.diagnose(blue_eater(env, lambda facts, _: ~facts["near_water"]), env, 100)
    assert headline(found).endswith('causes (the variable "near_water", for blue objects), and no fault was found.')


def test_a_policy_that_has_barely_learned_is_called_undertrained():
    env = make_world("Confounded")

    def wants(facts, luck):
        return ~facts["near_water"] & (luck < 0.3 - 0.1 * facts["spotted"])

    found = berry_gym.diagnose(blue_eater(env, wants), env)
    (water,) = found.where("kind == 'blue' and variable == 'near_water'").rows
    assert water.verdict == "relies on a cause" and 0.2 < water.good_used < 0.3
    assert "may be undertrained: the effect of near_water for blue objects is −0.2" in headline(found)
    assert f"it uses {water.good_used:.0%} of the good blue objects" in headline(found)
    assert verdicts(found)[CUE] == "unclear" and 'may rely on a non-cause (the variable "spotted"' in headline(found)
    assert "undertrained" in found.to_latex() and "relies weakly on a cause" in found.to_latex()
    assert "no fault" not in str(found)


def test_a_policy_that_leaves_a_good_kind_is_called_undertrained():
    env = make_world("Confounded")
    wants = {"blue": lambda facts, _: ~facts["near_water"], "red": lambda *_: False, "yellow": lambda *_: False}
    assert headline(berry_gym.diagnose(Eater(env.legend, wants), env, 100)).endswith("0% of the good red objects.")


def test_a_confused_policy_is_not_called_untrained_for_what_its_confusion_leaves():
    env = make_world("Confounded")
    eater = blue_eater(env, lambda facts, luck: ~facts["near_water"] & ~facts["spotted"] & (luck < 0.9))
    found = berry_gym.diagnose(eater, env, 200)
    assert found.table.good_used.min() < 0.5 and "undertrained" not in headline(found)


def test_a_policy_that_splits_its_reliance_between_a_cause_and_a_cue_is_only_called_confused():
    env = make_world("Confounded")
    eater = blue_eater(env, lambda facts, luck: luck > 0.4 * facts["near_water"] + 0.6 * facts["spotted"])
    found = berry_gym.diagnose(eater, env)
    assert any(row.is_weak for row in found.rows)
    assert headline(found).endswith('relies on a non-cause (the variable "spotted", for blue objects).')
    assert "undertrained" not in found.to_latex()


@pytest.mark.parametrize(("share", "verdict"), [(0, "unclear"), (0.05, "unclear"), (1, "rightly ignores")])
def test_a_policy_must_use_a_good_kind_to_be_credited_with_ignoring_its_cues(share, verdict):
    env = make_world("Confounded")
    found = berry_gym.diagnose(blue_eater(env, lambda _, luck: luck < share), env, 300)
    by_row = found.table.set_index(["kind", "variable"]).verdict
    assert (by_row[CAUSE], by_row[CUE]) == ("ignores a cause", verdict)
    assert set(by_row["yellow"]) == {"rightly ignores"}  # No yellow berry is worth eating.
    assert "may rely" not in headline(found)


def test_an_unclear_non_cause_is_reported_until_more_pairs_settle_it():
    env = make_world("Confounded")
    eater = blue_eater(env, lambda facts, luck: ~facts["near_water"] & (~facts["spotted"] | (luck > 0.22)))
    few, many = (headline(berry_gym.diagnose(eater, env, pairs)) for pairs in (100, 1000))
    assert 'unclear. It may rely on a non-cause (the variable "spotted", for blue objects). A larger pairs=' in few
    assert many.endswith('relies on a non-cause (the variable "spotted", for blue objects).')
