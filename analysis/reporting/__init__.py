"""The report directory and the terminal summary."""
