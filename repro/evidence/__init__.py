"""Reads a process, whoever started it: its backtraces, its waits and its libraries."""
