"""Trains many agents on many seeds, stores the runs, and reports. `compare` and its scorecard are here."""
