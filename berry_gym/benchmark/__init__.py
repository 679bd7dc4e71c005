"""Trains many agents on many seeds, stores the runs, and reports them. `compare` and its scorecard are here.

A `JobPlan` (jobs.py) fills a `Store` with one result for each run. A `Report` reads the store into one tidy table,
and pure functions (abilities.py, statistics.py) score that table. tables.py and figures.py show the scores.
"""
