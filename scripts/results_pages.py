"""Builds the tables and figures of docs/results from the rows, with berry-gym's own scores and intervals.

A page asks for a table with `<!-- table: NAME -->` and `<!-- end -->`. NAME is a key of TABLES.
"""

import re
from functools import cache
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure
from results_rows import read, samples_of

from berry_gym.benchmark.abilities import abilities_of, score_agent, score_shift
from berry_gym.benchmark.figures import heatmap_figure
from berry_gym.diagnosis.figure import draw
from berry_gym.diagnosis.verdicts import Row
from berry_gym.examination.scores import score_task
from berry_gym.formatting import decimal
from berry_gym.intervals import mean_interval
from berry_gym.render.style import COLOURS, COLUMN, GREY, style
from berry_gym.tasks import TASKS

ROOT = Path(__file__).resolve().parent.parent
RESULTS = ROOT / "docs/results"
MARKED_TABLE = re.compile(r"(<!-- table: (\S+) -->\n).*?(<!-- end -->)", re.DOTALL)

PLANNER = "causal-planner"
STOCK = ["DQN", "QRDQN", "PPO"]
AGENTS = [
    *(PLANNER, "causal-q", "forest", "regression", "dyna-q", "q", "nars", "counting", "nars:goals=NO_GOAL"),
    *("causal-dqn", "dqn", "ppo", "recurrent-ppo", *STOCK, "greedy:fair=true", "random"),
]
"""In the order of every table."""
HEADLINE_AGENTS = [PLANNER, "causal-q", "forest", "q", "nars", "counting", "dqn"]
EXAMS = ["exam-tables", "exam-nars", "exam-networks", "exam-stock"]
UNSEEN = ["exam-mixes", "exam-new-tasks"]
AGREEMENTS = {"confounder-broken": 0.9, "confounder-perfect": 1.0}
"""For each shift in whose training world agents are diagnosed: how often the spots go with the water there."""
GAPS = {
    "confounder-broken": "Gap, 0.9 to 0.5",
    "confounder-reversed": "Gap, 0.9 to 0",
    "confounder-perfect": "Gap, 1.0 to 0",
}
STUDY_COLUMNS = {
    "Understanding": ("Berry", "understanding"),
    "Accuracy where crystals undo the poison": ("Crystal", "chain_recognition"),
    "Reward per step with a delayed bonus": ("Orange Boost", "testing_reward"),
}


def build():
    for path, text in texts().items():
        path.write_text(text, encoding="utf-8")
    with style():
        for name, figure in {"exam": exam_figure, "scorecard": scorecard_figure, "diagnosis": diagnosis_figure}.items():
            figure().savefig(RESULTS / f"{name}.svg", metadata={"Date": None})


def texts():
    """By path, each page with its tables built, and the files of scores with their intervals."""

    def built(match):
        return f"{match[1]}{markdown(TABLES[match[2]]())}\n{match[3]}"

    pages = [ROOT / "README.md", *sorted(RESULTS.glob("*.md"))]
    return {page: MARKED_TABLE.sub(built, page.read_text(encoding="utf-8")) for page in pages} | {
        RESULTS / "exam-scores.csv": scores_csv(exam_scores(*EXAMS), "task", ["control"]),
        RESULTS / "exam-unseen-scores.csv": scores_csv(exam_scores(*UNSEEN), "task", ["control"]),
        RESULTS / "scorecard-scores.csv": scores_csv(ability_scores("scorecard"), "ability", []),
    }


def markdown(rows):
    """A table from dicts, whose keys are the headings."""
    table = pd.DataFrame(rows).fillna("")
    header, *lines = (f"| {' | '.join(map(str, row))} |" for row in (table.columns, *table.to_numpy()))
    return "\n".join([header, "|---" + "|--:" * (len(table.columns) - 1) + "|", *lines])


def scores_csv(scores, column, further):
    rows = [
        {"agent": agent, column: name, "score": score.value}
        | {field: getattr(score, field) for field in ("low", "high", *further, "runs")}
        for agent, own in scores.items()
        for name, score in own.items()
    ]
    return pd.DataFrame(rows).to_csv(index=False, float_format="{:z.3f}".format, lineterminator="\n")


def agents_in(runs):
    return sorted(runs.agent[runs.role == "agent"].unique(), key=AGENTS.index)


def name_of(agent):
    """The planner's star leads to a sentence, beside each table, on what it was written knowing."""
    return agent if agent in STOCK else f"`{agent}`" + (r"\*" if agent == PLANNER else "")


def exam_cell(score):
    return decimal(score.value) if score.is_valid else "–"


def plus_minus(values):
    """The mean, and half its 95% interval unless all values are equal."""
    mean, _, high = mean_interval(values)
    return decimal(mean) + ("" if pd.isna(high) else f" ± {decimal(high - mean)}")


@cache
def exam_scores(*names):
    runs = read(*names)
    samples = samples_of(runs)
    tasks = [task for task in TASKS if task in set(runs.task)] or runs.task.unique()
    return {
        agent: {task: score_task(samples, agent, task, task in TASKS and TASKS[task].needs_all_right) for task in tasks}
        for agent in agents_in(runs)
    }


@cache
def ability_scores(name):
    runs = read(name)
    samples = samples_of(runs)
    return {agent: score_agent(samples, agent, abilities_of(runs.task.unique())) for agent in agents_in(runs)}


def exam_table():
    return [
        {"Agent": name_of(agent)} | {task: exam_cell(each) for task, each in own.items()}
        for agent, own in exam_scores(*EXAMS).items()
        if any(each.is_valid for each in own.values())
    ]


def unseen_tasks_table():
    scores = exam_scores(*UNSEEN)
    return [
        {"Task": task} | {name_of(agent): exam_cell(own[task]) for agent, own in scores.items()}
        for task in scores[PLANNER]
    ]


def abilities_table(name, without=()):
    return [
        {"Agent": name_of(agent)} | {key: decimal(score.value) for key, score in own.items() if key not in without}
        for agent, own in ability_scores(name).items()
    ]


def diagnosis_table():
    blue = read("shifts-diagnoses").query("kind == 'blue'")
    rows = []
    for agent in agents_in(read("shifts")):
        rows.append({"Agent": name_of(agent)})
        for task, agreement in AGREEMENTS.items():
            own = blue[(blue.agent == agent) & (blue.task == task)]
            water, spots = (own[own.variable == variable] for variable in ("near_water", "spotted"))
            rows[-1][f"Water, {agreement}"] = decimal(water.effect.mean())
            rows[-1][f"Spots, {agreement}"] = decimal(spots.effect.mean())
            rows[-1][f"Flagged, {agreement}"] = f"{sum(spots.verdict == 'relies on a non-cause')}/{len(spots)}"
    return rows


def shifts_table():
    runs = read("shifts")
    samples = samples_of(runs)
    rows = []
    for agent in agents_in(runs):
        by_choice = {title: score_shift(samples, agent, shift)["choice"] for shift, title in GAPS.items()}
        trained = by_choice[GAPS["confounder-broken"]].train
        gaps = {title: decimal(each.gap.value) for title, each in by_choice.items()}
        rows.append({"Agent": name_of(agent), "Training score at 0.9": decimal(trained.value)} | gaps)
    return rows


def study_table():
    runs = read("study-agents")
    runs["agent"] = runs.agent.replace({"B": "causal-q", "C": "q"})
    return [
        {"Agent": name_of(agent)}
        | {
            title: plus_minus(runs[metric][(runs.agent == agent) & (runs.task == task)])
            for title, (task, metric) in STUDY_COLUMNS.items()
        }
        for agent in agents_in(runs)
    ]


def meta_table(tasks, columns):
    runs = read("meta-rl").query("task in @tasks")
    means = runs.groupby(["task", "learner", "trained_on"]).mean()
    return [
        ({"Env": task} if len(tasks) > 1 else {})
        | {"Agent": learner}
        | {"Trained on": f"`{split}`" if row.steps else ""}
        | {heading: decimal(row[column]) for column, heading in columns.items()}
        for (task, learner, split), row in means.iterrows()
    ]


def nars_table(part, heading, metrics):
    """A row for each task. `metrics` gives each metric's part of the headings."""
    rows = []
    for task, runs in read("nars").query("part == @part").groupby("task"):
        cells = {
            f"`{agent}`{title}": plus_minus(runs.value[(runs.agent == agent) & (runs.metric == metric)])
            for metric, title in metrics.items()
            for agent in ("nars", "counting")
        }
        rows.append({heading: task} | cells)
    return rows


def nars_speed_table():
    speeds = read("nars").query("metric == 'steps a second'").groupby("agent").value.mean()
    return [
        {"Agent": f"`{agent}`", "Steps per CPU-second": f"{round(each, -1):,.0f}"} for agent, each in speeds.items()
    ]


TABLES = {
    "exam": exam_table,
    "unseen-tasks": unseen_tasks_table,
    "scorecard": lambda: abilities_table("scorecard"),
    "marks": lambda: abilities_table("marks", without=["foraging", "overall"]),
    "diagnosis": diagnosis_table,
    "shifts": shifts_table,
    "meta-berry": lambda: meta_table(["MetaBerry"], {"test": "`test`", "ood": "`ood`", "probe": "Probe"}),
    "meta-trials": lambda: meta_table(
        ["MetaLamps", "MetaBlickets"], {"all": "`all`", "test": "`test`", "ood": "`ood`"}
    ),
    "study-agents": study_table,
    "nars-signs": lambda: nars_table("signs", "World", {"trained fruits": ", trained", "new fruits": ", new"}),
    "nars-worlds": lambda: nars_table("worlds", "World", {"score": ""}),
    "nars-navigation": lambda: nars_table("moving", "Env", {"score": ""}),
    "nars-knowledge": lambda: nars_table(
        "knowledge", "Knowledge", {"score among new kinds": ", orchard", "toxic berries eaten": ", toxic bites"}
    ),
    "nars-speed": nars_speed_table,
}


def labelled(agent, *names):
    """The agent's name with the labels that its runs earned, such as "scripted navigation"."""
    labels = read(*names).query("agent == @agent").labels.dropna().unique()
    return f"{agent}{'*' if agent == PLANNER else ''}" + "".join(f" ({label})" for label in labels)


def add_planner_note(figure):
    note = "* Written knowing the exam's first eight tasks. It fails most of our tasks that need another ability."
    figure.supxlabel(note, size=7, color=GREY)


def exam_figure():
    scores = {labelled(agent, *EXAMS): own for agent, own in exam_scores(*EXAMS).items() if agent in HEADLINE_AGENTS}
    figure = heatmap_figure(scores, {name: task.ceiling for name, task in TASKS.items()})
    add_planner_note(figure)
    return figure


def scorecard_figure():
    """A panel for each ability, with each agent's score and interval."""
    scores = pd.DataFrame(ability_scores("scorecard")).drop("overall")
    figure = Figure(figsize=(2.6 * COLUMN, 1 + 0.3 * len(scores.columns)), layout="constrained")
    for ax, (ability, own) in zip(figure.subplots(2, 4, sharey=True).flat, scores.iterrows(), strict=True):
        for y, score in enumerate(own):
            ax.plot([score.low, score.high], [y, y], color=COLOURS[0], linewidth=4, alpha=0.3, solid_capstyle="butt")
            ax.plot(score.value, y, "o", color=COLOURS[0], markersize=3.5)
        for end in (0, 1):
            ax.axvline(end, color=GREY, linewidth=0.8, linestyle=":")
        ax.set(title=ability, ylim=(len(own) - 0.4, -0.6))
        ax.set_yticks(range(len(own)), [labelled(agent, "scorecard") for agent in own.index])
        ax.tick_params(axis="y", length=0)
        ax.spines.left.set_visible(False)
    add_planner_note(figure)
    return figure


def diagnosis_figure():
    """The first seed's DQN, in each training world."""
    runs = read("shifts-diagnoses").query("agent == 'DQN' and seed == 1000").fillna({"context": "", "note": ""})
    figure = Figure(figsize=(6.8, 2.9), layout="constrained")
    for ax, (task, agreement) in zip(figure.subplots(1, 2), reversed(AGREEMENTS.items()), strict=True):
        rows = [Row(*row) for row in runs.loc[runs.task == task, list(Row._fields)].to_numpy()]
        rows.sort(key=lambda row: row.kind != "blue")
        draw(rows, ax).set_title(f"DQN, at an agreement of {agreement}")
    return figure
