"""The `bmcount` command: one module for each subcommand, and all terminal output."""
