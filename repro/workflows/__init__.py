"""What people ask of the harness. Each workflow runs its cases through a session, and returns plain data."""
