"""Trains many agents on many seeds, stores the runs, and reports them. `compare` and its scorecard are here.

A `JobPlan` (jobs.py) fills a `Store` with one result for each run. A `Report` reads the store into one tidy table,
pure functions score that table with the intervals of statistics.py, and tables.py and figures.py show the scores.
"""
