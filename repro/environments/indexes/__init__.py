"""Where packages come from, and what is there."""
