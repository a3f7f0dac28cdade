import pytest
from support import make_case

from repro.session import Session


@pytest.fixture(scope="module")
def locating():
    """One for a whole file, since each session compiles the aids."""
    with Session() as session:
        session.locate = "always"
        yield session


@pytest.fixture
def locate(locating, script):
    def run(source, python=None, name="case.py", **fields):
        path = script(source, name)
        return locating.run(make_case(path.name, str(path), **{"timeout": 60, **fields}), python)

    return run
