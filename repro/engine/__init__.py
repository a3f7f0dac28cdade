"""Runs one case in its own process tree and decides its outcome."""
