"""A diagnosis as sentences, a table, a figure, LaTeX and JSON; and the command."""

import json
from dataclasses import replace

import matplotlib as mpl
import pytest
from gymnasium.wrappers import NormalizeObservation
from matplotlib import image, pyplot
from matplotlib.figure import Figure

import berry_gym
from berry_gym.cli import main
from berry_gym.diagnosis.figure import new_axes
from berry_gym.diagnosis.report import Diagnosis
from berry_gym.envs.catalogue import make_world
from tests.diagnosis.scripted import walker


def diagnosis(world, wants, pairs=100):
    env = make_world(world)
    return berry_gym.diagnose(walker(env.legend, wants), env, pairs)


@pytest.fixture(scope="module")
def found():
    return diagnosis("Confounded", lambda kind, facts: kind != "yellow" and "spotted" not in facts)


def test_it_prints_in_sentences(found):
    assert " ".join(str(found.where("kind == 'blue'")).split()) == (
        'In Confounded (selected rows only), the policy relies on a non-cause (the variable "spotted", for blue '
        'objects) and ignores a cause (the variable "near_water", for blue objects). '
        "blue, used in 50% of scenes: "
        "- It ignores near_water, on which the best choice depends. The effect is 0.00 (−0.04 to +0.04). "
        "A perfect chooser's is −1.00. "
        "- It relies on spotted, which is no cause. The effect is −1.00 (−1.00 to −0.92). "
        "- It rightly ignores near_rock. "
        "An effect is the change in the probability of using the object when one variable is turned on. "
        "It is estimated from 100 pairs of scenes of Confounded (seed 0). "
        "The 95% confidence intervals are simultaneous (Bonferroni-corrected). "
        "The scenes follow the rules that hold 150 steps into an episode."
    )


def test_a_models_file_is_told_to_be_loaded():
    with pytest.raises(TypeError, match=r"PPO\.load\('ppo\.zip'\)"):
        berry_gym.diagnose("ppo.zip", "Confounded")


def test_a_policy_that_uses_nothing_is_said_to():
    assert "never used key or door" in str(diagnosis("DrunkDwarf", lambda *_: False, pairs=5)).splitlines()[0]


def test_the_table_has_its_columns(found):
    table = found.table
    assert list(table)[:7] == ["kind", "variable", "effect", "low", "high", "is_cause", "verdict"]
    assert list(table.variable[table.is_cause]) == ["near_water"]
    with pytest.raises(ValueError, match="No row"):
        found.where("kind == 'plum'")


def test_the_figure_shows_each_effect_and_each_verdict(found):
    ax = Figure().add_subplot()
    assert found.plot(ax) is ax
    labels = [label.get_text() for label in ax.get_yticklabels()]
    points = {labels[line.get_ydata()[0]]: line.get_xdata()[0] for line in ax.lines if line.get_marker() == "o"}
    assert points == {f"{row.kind}: {row.variable}": row.effect for row in found.rows}
    assert [text.get_text() for text in ax.texts] == list(found.table.verdict)


def test_a_users_plain_figure_cuts_no_text_off(found):
    figure = found.plot(Figure().add_subplot()).figure
    figure.draw_without_rendering()
    box = figure.get_tightbbox()
    assert min(box.x0, box.y0) >= 0 and box.x1 <= figure.get_figwidth()


def test_long_names_and_verdicts_stay_inside_the_figure(found):
    rows = [row._replace(variable="cube_is_on_the_detector", context="near_water=0, spotted=1") for row in found.rows]
    figure = new_axes(rows, Figure()).figure
    figure.draw_without_rendering()
    box = figure.get_tightbbox()
    assert box.x0 >= 0 and box.x1 <= figure.get_figwidth() and figure.axes[0].bbox.width > figure.dpi


def test_the_data_take_most_of_the_figure_and_of_their_axis(found):
    ax = new_axes(found.rows, Figure())
    ax.figure.draw_without_rendering()
    assert ax.get_position().width > 0.55 and ax.get_xlim()[0] < -1 and ax.get_xlim()[1] < 0.3
    assert "within ±0.1" in [text.get_text() for text in ax.get_legend().texts]


def test_a_saved_figure_is_fit_for_a_publisher(found, tmp_path):
    found.save(tmp_path / "saved.pdf")
    found.save(tmp_path / "saved.png")
    found.plot().figure.savefig(tmp_path / "plotted.pdf")
    pyplot.close()
    for name in ("saved.pdf", "plotted.pdf"):
        content = (tmp_path / name).read_bytes()
        assert b"/Type3" not in content and b"/CIDFontType2" in content
    assert image.imread(tmp_path / "saved.png").shape[1] >= 990
    assert mpl.rcParams["pdf.fonttype"] == 3
    with pytest.raises(ValueError, match=r"\.pdf"):
        found.save(tmp_path / "saved.txt")


def test_names_stay_text_in_a_notebook_and_in_latex(found):
    named = replace(found, world="<b>R&D")
    assert "&lt;b&gt;R&amp;D" in named._repr_html_() and "data:image/png" in named._repr_html_()
    assert r"near\_water & 0.00 & $-$0.04 to 0.04 & ignores a cause \\" in named.to_latex()
    assert r"R\&D" in named.to_latex() and named.to_latex().startswith(r"\begin{tabular}{lrrl}")


def test_latex_groups_the_rows_and_has_its_notes_after_the_table_or_not_at_all(found):
    blue = found.where("kind == 'blue'")
    table = blue.to_latex(notes=False)
    assert [line.split(" & ")[0] for line in table.splitlines()[4:-2]] == [
        *(r"\multicolumn{4}{l}{\textit{blue objects, causes}} \\", r"near\_water", r"\addlinespace"),
        *(r"\multicolumn{4}{l}{\textit{blue objects, non-causes}} \\", r"near\_rock", "spotted"),
    ]
    assert table.endswith(r"\end{tabular}") and "Bonferroni" not in table
    assert blue.to_latex().startswith(table) and "Bonferroni" in blue.to_latex()


def test_json_keeps_what_is_unknown():
    found = diagnosis("ToolCrafting", lambda *_: True, pairs=2)
    stored = json.loads(json.dumps(found.to_json(), allow_nan=False))
    again = Diagnosis.from_json(stored)
    assert found.table.ideal.isna().any() and again.table.equals(found.table) and str(again) == str(found)
    for damaged in ({}, stored | {"version": 2}, stored | {"rows": [{}]}):
        with pytest.raises(ValueError, match=r"[dD]iagnosis"):
            Diagnosis.from_json(damaged)


def test_the_command_diagnoses_a_stored_run(tmp_path, capsys):
    run, figure = str(tmp_path / "run"), tmp_path / "figure.pdf"
    assert main(["run", "berry-small", "--agent", "q", "--episodes", "30", "--out", run]) == 0
    capsys.readouterr()
    assert main(["diagnose", run, "--pairs", "60", "--figure", str(figure)]) == 0
    assert "It relies on near_water, a cause." in capsys.readouterr().out
    assert figure.read_bytes().startswith(b"%PDF")
    assert main(["diagnose", run, "--pairs", "60", "--json"]) == 0
    assert Diagnosis.from_json(json.loads(capsys.readouterr().out)).pairs == 60
    assert main(["diagnose", run, "--pairs", "60", "--latex"]) == 0
    assert capsys.readouterr().out.startswith(r"\begin{tabular}")
    assert main(["diagnose", run, "--figure", str(tmp_path / "run" / "run.json")]) == 1
    assert ".pdf" in capsys.readouterr().err


def test_the_command_refuses_a_run_whose_wrappers_it_cannot_make_again(tmp_path, capsys):
    env = NormalizeObservation(make_world("BerrySmall"))
    berry_gym.Runner(env, berry_gym.make_agent("q:over=moves", env)).run(steps=20, out=tmp_path / "run")
    assert main(["diagnose", str(tmp_path / "run")]) == 1
    assert "played under NormalizeObservation" in capsys.readouterr().err
