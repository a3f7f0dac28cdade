"""The harness's own process: asks the supervisor to run a case, and makes the result."""
