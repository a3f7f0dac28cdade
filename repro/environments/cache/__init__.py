"""The environments that have been built."""
