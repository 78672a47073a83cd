"""Execution of planned runs on Ray."""
