"""Trains many agents on many seeds, and reports. `scorecard` and `experiments` are plans over one machinery."""
