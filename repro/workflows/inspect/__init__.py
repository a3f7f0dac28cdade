"""The evidence of a job that we did not start: a living one, or its core files."""
