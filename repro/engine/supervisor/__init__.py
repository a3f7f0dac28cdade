"""The process that owns a case's clock, its processes and their evidence."""
