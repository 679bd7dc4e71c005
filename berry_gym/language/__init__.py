"""The rule language: rules, worlds, their checks, and what the rules alone imply for one step."""
