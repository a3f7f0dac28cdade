"""Finds where along an ordered list of releases or values a failure starts."""
