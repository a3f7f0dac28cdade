"""Shrinks a failing script while it fails in the same way."""
