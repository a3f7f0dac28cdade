"""From what a case and its user ask for to the exact file of every package."""
