"""Expansion of a study into runs."""
