"""Runs the cases and compares them with a baseline."""

RETRIES = 2
