from wheel_index import index, no_settings  # noqa: F401
