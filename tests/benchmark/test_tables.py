import math

import pandas as pd
import pytest

from berry_gym.benchmark.tables import Samples, Score, latex, markdown, write_csv


def samples_of(*rows):
    return Samples(pd.DataFrame(rows, columns=["agent", "task", "role", "seed", "metric", "value"]))


def test_a_sample_has_the_known_values_by_seed_and_none_of_the_floor_with_the_same_name():
    samples = samples_of(
        ("random", "W", "agent", 7, "reward", 1.0),
        ("random", "W", "agent", 8, "reward", math.nan),
        ("random", "W", "floor", 7, "reward", 5.0),
    )
    assert samples.of("random", "W", "reward").to_dict() == {7: 1}
    assert samples.of_role("floor", "W", "reward").to_dict() == {7: 5}
    assert samples.of("random", "W", "probe").empty


@pytest.mark.parametrize(
    ("score", "text"),
    [
        (Score(0.5, 0.25, 0.75), "0.50 (0.25 to 0.75)"),
        (Score(-0.001), "0.00"),
        (Score(0.5, control=0.25, is_valid=False), "0.50 (control failed: 0.25)"),
        (Score(0.5, std=0.1, missing=1, censored=2), "0.50 ± 0.10 (1 missing, 2 censored)"),
        (Score(raw=12), "12.00 unscaled"),
        (Score(1, control=0.9, runs=1, failed=7), "1.00 (control 0.90, 7 of 8 runs failed)"),
        (Score(failed=8), "failed (8 of 8 runs failed)"),
        (Score(), "-"),
    ],
)
def test_a_cell_shows_what_qualifies_its_score(score, text):
    assert score.text() == text


def test_a_name_stays_text_in_markdown_and_latex():
    table = pd.DataFrame({"a": [r"<b>|[x](y) \input{z} 5% _i_"]})
    assert markdown(table).splitlines()[-1] == r"| \<b>\|[x\](y) \\input{z} 5% \_i\_ |"
    assert r"$<$b$>$\textbar{}{[}x{]}(y) \textbackslash{}input\{z\} 5\% \_i\_ \\" in latex(table)


def test_text_cannot_become_a_formula_and_negative_numbers_stay_numbers(tmp_path):
    write_csv(tmp_path / "t.csv", pd.DataFrame({"agent": ["=1+1", " @x", "ok"], "reward": [-1.5, 0, 1]}))
    assert (tmp_path / "t.csv").read_text() == "agent,reward\n'=1+1,-1.5\n' @x,0.0\nok,1.0\n"
