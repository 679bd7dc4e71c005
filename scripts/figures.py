"""What the results scripts share: their runs are jobs, so they use all cores, and resume."""

import sys
from functools import cache, partial
from hashlib import blake2b
from pathlib import Path

import numpy as np
import pandas as pd

from berry_gym.benchmark.jobs import run_jobs
from berry_gym.benchmark.store import Job, Store
from berry_gym.benchmark.tables import decimal, markdown
from berry_gym.intervals import half_width
from berry_gym.validation import unknown

ROOT = Path(__file__).parent.parent


@cache
def folder():
    """The script's folder under out/. Any change to the code gives a new one."""
    script = Path(sys.argv[0])
    sources = [path for package in ("berry_gym", "baselines", "nars_agent") for path in (ROOT / package).rglob("*.py")]
    digest = blake2b(b"".join(path.read_bytes() for path in (script, *sorted(sources))), digest_size=4)
    return ROOT / "out" / f"{script.name}-{digest.hexdigest()}"


def over_seeds(seeds, measure, *arguments):
    """A list with `measure(seed, *arguments)` for each seed."""
    condition = {"measure": measure.__name__, "arguments": repr(arguments)}
    with Store.writing(folder(), "figures") as store:
        store.add_to_plan({})
        run_jobs(store, [Job(condition, seed, partial(measure, seed, *arguments)) for seed in seeds], None)
        results = [result for result in store.results() if result.condition == condition]
    for result in results:
        if result.error:
            sys.exit(result.trace or result.error)
    return [result.value for result in results]


def spread(values, digits=2):
    """The mean, and half its 95% interval."""
    return f"{decimal(np.mean(values), digits)} ± {decimal(half_width(values), digits)}"


def spreads(runs, digits=2):
    """The `spread` of each column."""
    return [spread(column, digits) for column in zip(*runs, strict=True)]


def print_table(titles, rows):
    print(markdown(pd.DataFrame(rows, columns=titles).fillna("").map(str)), end="\n\n", flush=True)


def main(*parts, on_request=()):
    """Runs the parts that the command line names, or all but those `on_request`."""
    by_name = {part.__name__.replace("_", "-"): part for part in (*parts, *on_request)}
    for name in sys.argv[1:]:
        if name not in by_name:
            sys.exit(unknown("part", name, by_name))
    for part in [by_name[name] for name in sys.argv[1:]] or parts:
        part()
