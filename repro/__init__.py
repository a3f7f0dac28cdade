"""An isolated reproduction harness for native crashes and hangs. `__init__.pyi` lists its names."""


def __getattr__(name: str) -> object:
    import lazy_loader

    load, _, names = lazy_loader.attach_stub(__name__, __file__)
    return names if name == "__all__" else load(name)


def __dir__() -> object:
    return __getattr__("__all__")
