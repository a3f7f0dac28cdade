"""A 403 may mean a missing project, a withheld file, or that we are not let in."""

import pytest
from support import one_case
from wheel_index import Index

from repro.environments.choice import EnvironmentChoice
from repro.environments.provisioner import Provisioner
from repro.errors import ReproError, Unavailable

WAYS = ["--index", "first-index", "UV_INDEX", "uv.toml", "UV_DEFAULT_INDEX"]
NEEDS = '# /// script\n# dependencies = ["{}"]\n# ///\n'


@pytest.fixture
def bucket(index):
    with Index() as server:
        server.missing = 403
        server.add("lib", "1.0", requires=["numpy"])
        yield server


@pytest.fixture
def configure(monkeypatch, script):
    """Names the index in one of the ways, and returns what is left for --index."""

    def use(way, url, settings="", entry=""):
        if way == "uv.toml":
            settings += f'\n[[index]]\nurl = "{url}"\n{entry}'
        elif way == "first-index":
            monkeypatch.setenv("UV_INDEX_STRATEGY", way)
        elif way != "--index":
            monkeypatch.setenv(way, url)
        monkeypatch.setenv("UV_CONFIG_FILE", str(script(settings, "uv.toml")))
        return [url] if way in ("--index", "first-index") else []

    return use


def stops_a_search(attempt, *args, **options):
    with pytest.raises(ReproError, match=r"cannot reach the index.* 40[13] ") as raised:
        attempt(*args, **options)
    return not isinstance(raised.value, Unavailable)


@pytest.mark.parametrize("way", WAYS[:-1])
def test_a_project_that_an_index_lacks_comes_from_the_next(plan, bucket, configure, way):
    bucket.login = "me:secret"
    options = configure(
        way, bucket.url.replace("://", "://me:secret@"), 'constraint-dependencies = ["numpy<2"]'
    )
    versions = plan(NEEDS.format("lib"), "setuptools==69.5.1", index=options).versions
    assert (versions["lib"], versions["numpy"]) == ("1.0", "1.26.4")


@pytest.mark.parametrize("specs", [["lib==1.0"], ["lib==1.0", "numpy==2.2.0"]])
def test_a_project_that_the_default_index_lacks_is_only_missing(plan, bucket, configure, specs):
    configure("UV_DEFAULT_INDEX", bucket.url)
    with pytest.raises(Unavailable, match=r"numpy was not found|no index has a package 'numpy'"):
        plan("import lib", *specs)


@pytest.mark.parametrize("name", ["lib", "numpy"])
def test_first_index_still_holds_for_an_index_that_answers_so(plan, index, bucket, configure, name):
    bucket.lists_projects = True
    bucket.add("numpy", "1.0")
    index.add("lib", "2.0")
    index.add("app", "1.0", requires=[f"{name}>1"])
    configure("UV_INDEX", bucket.url)
    with pytest.raises(Unavailable, match=f"your index has {name} 1.0 but not"):
        plan("", "app")


@pytest.mark.parametrize("status", [403, 500])
def test_ignore_error_codes_is_kept_and_so_is_uvs_own_first_index(plan, index, bucket, configure, status):
    bucket.missing = status
    index.add("lib", "2.0")
    index.add("app", "1.0", requires=["lib"])
    index.add("app", "2.0", requires=["lib>1"])
    configure("uv.toml", bucket.url, entry=f"ignore-error-codes = [{status}]")
    versions = plan("", "app", "numpy==1.26.4").versions
    assert (versions["app"], versions["lib"]) == ("1.0", "1.0")


def test_a_workspace_members_index_is_not_lost(plan, index, bucket, script, monkeypatch, tmp_path):
    index.add("lib", "2.0")
    project = '[project]\nname = "{}"\nversion = "1"\n'
    script(project.format("root") + '[tool.uv.workspace]\nmembers = ["member"]', "pyproject.toml")
    entry = f'[[tool.uv.index]]\nurl = "{bucket.url}"\nignore-error-codes = [403]'
    monkeypatch.chdir(script(project.format("member") + entry, "member/pyproject.toml").parent)
    monkeypatch.delenv("UV_NO_CONFIG")
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    monkeypatch.setenv("XDG_CONFIG_DIRS", str(script("", "system/uv/uv.toml").parent.parent))
    assert plan("", "lib").versions["lib"] == "1.0"


@pytest.mark.parametrize(("way", "status"), [*((way, 403) for way in WAYS), ("--index", 401)])
def test_an_index_that_refuses_our_login_is_not_passed_over(plan, index, bucket, configure, way, status):
    bucket.lists_projects = True
    bucket.intercept = lambda path, _: None if path == "/simple/" else status
    index.add("lib", "1.0")
    options = configure(way, bucket.url)
    assert stops_a_search(plan, "", "lib==1.0", index=options)
    # Only uv looks this one up.
    assert stops_a_search(plan, NEEDS.format("numpy"), "python>=3", index=options)


@pytest.mark.parametrize("way", ["--index", "UV_INDEX"])
def test_a_project_that_is_closed_to_us_is_not_taken_from_the_next(plan, index, bucket, configure, way):
    bucket.missing = 404
    bucket.add("app", "1.0", requires=["lib"])
    bucket.intercept = lambda path, _: 403 if path == "/simple/lib/" else None
    index.add("lib", "1.0")
    assert stops_a_search(plan, "", "app", index=configure(way, bucket.url))


@pytest.mark.parametrize("way", ["--index", "uv.toml"])
def test_a_withheld_file_is_the_releases_fault(plan, bucket, configure, way):
    bucket.intercept = lambda path, _: 403 if path.startswith("/files/") else None
    with pytest.raises(Unavailable, match="refuses a file"):
        plan("", "lib==1.0", index=configure(way, bucket.url, entry="ignore-error-codes = [403]"))


def test_a_withheld_file_does_not_lift_a_known_limit(plan, index):
    index.intercept = lambda path, _: 403 if "numpy-1.26.4" in path else None
    with pytest.raises(Unavailable, match="refuses a file"):
        plan("import torch", "torch==1.12.0")


def test_a_login_that_expires_before_the_download_is_not_the_releases_fault(index, script):
    index.add("lib", "1.0")
    provisioner = Provisioner(EnvironmentChoice(with_=("lib==1.0",)), print)
    requirements = provisioner.requirements(one_case(str(script("import lib"))))
    lock = provisioner.locker.lock(requirements)
    asked = []

    def expire_at_the_download(path, _):
        asked.append(path)
        return 403 if any("/files/" in each for each in asked) else None

    index.intercept = expire_at_the_download
    assert stops_a_search(provisioner.build, requirements, lock)
