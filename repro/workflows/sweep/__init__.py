"""Reruns a failing case with one setting changed at a time."""
