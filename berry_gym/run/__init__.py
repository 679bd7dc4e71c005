"""Runs one agent: the Runner, `evaluate`, callbacks, run folders and replays."""
