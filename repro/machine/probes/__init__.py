"""Plain scripts that run in the interpreter under test (3.7 on).

Those that load a driver run under the supervisor. Each prints a `driver: {...}` line for each driver, and
exits with 77 when none has a device.
"""
