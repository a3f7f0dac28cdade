"""From what the supervisor saw to a result, in pure functions."""
