"""What berry-gym asks of an agent, and how it finds one by name."""
