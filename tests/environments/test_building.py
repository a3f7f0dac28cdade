"""Environments that are really built and run in."""

import io
import json
import os
import subprocess
import sys
import threading
import time
import zipfile
from pathlib import Path

import pytest
from support import one_case
from uv import find_uv_bin
from wheel_index import OWN_PYTHON, Index, add_torch_family, build_wheel

from repro.disk import walk
from repro.environments.cache.cache import Cache
from repro.environments.cache.location import cache_folder
from repro.environments.choice import EnvironmentChoice
from repro.environments.provisioner import Provisioner
from repro.errors import ReproError, Unavailable
from repro.observer import Observer
from repro.session import Session
from repro.workflows.discovery import command_case

MEGABYTE = {"lib/__init__.py": "", "lib/data": "x" * 1_000_000}


@pytest.fixture
def prepare(index, script):
    def make(source, *specs, notify=print, **options):
        observer = Observer()
        observer.note = notify
        with Session(EnvironmentChoice.of({"with_": specs, **options}), observer) as session:
            return session.prepare(one_case(str(script(source))))

    return make


def say(python, expression):
    return subprocess.check_output([python, "-c", expression], text=True).strip()


def test_run_builds_the_environment_and_runs_there(index, script, cli):
    add_torch_family(index)
    case = script("import torch, intel_extension_for_pytorch\nassert torch.__version__ == '1.12.0'")
    done = cli("run", case, "--with", "ipex 1.12.0", "--json")
    assert json.loads(done.stdout)["outcome"] == "pass"
    assert "1.12.0 is yanked: for security" in done.stderr


def test_pytest_does_the_same_and_the_named_release_replaces_the_headers_pin(index, script, tmp_path):
    index.add("lib", "1.0")
    script('# /// script\n# dependencies = ["lib==2.0"]\n# [tool.repro]\n# ///\nimport lib', "cases/one.py")
    command = [sys.executable, "-m", "pytest", "cases", "--repro-with", "lib==1.0"]
    done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    assert "1 passed" in done.stdout
    assert "lib 1.0" in done.stdout


def test_an_unknown_import_is_asked_for_and_never_installed(prepare, index):
    index.add("lib", "1.0")
    index.add("stranger", "1.0")
    index.add("own-package", "1.0", files={"stranger.py": ""})
    with pytest.raises(Unavailable, match=r"imports stranger, .* --with NAME"):
        prepare("import lib, stranger", "lib")
    prepare("import lib, stranger", "lib", "own-package")
    assert not [name for name in index.downloads if name.startswith("stranger")]


def test_a_command_finds_the_environments_programs_first(index, engine, tmp_path):
    index.add("lib", "1.0", "import sys\nmain = lambda: print(sys.prefix)", scripts="launch = lib:main")
    case, python = Session(
        EnvironmentChoice(with_=("lib",), cache_dir=str(tmp_path / "it's a cache"))
    ).prepare(command_case("launch"))
    assert engine.run(case, python).output.strip() == str(Path(python).parent.parent)


def test_credentials_work_and_reach_neither_output_nor_disk(index, script, cli, monkeypatch, tmp_path):
    index.add("lib", "1.0")
    index.login = "me:hunter2"
    address = index.url.replace("://", "://me:hunter2@")
    monkeypatch.setenv("UV_DEFAULT_INDEX", address)
    case = script("import lib")
    passed = cli("run", case, "--with", "lib==1.0", "--index", address)
    index.login = "me:changed"
    refused = cli("run", case, "--with", "lib==1.0")
    assert (passed.returncode, refused.returncode) == (0, 2)
    assert "check the credentials" in refused.stderr
    assert "hunter2" not in passed.stdout + passed.stderr + refused.stderr
    files = [path for path in tmp_path.rglob("*") if path.is_file() and not path.is_symlink()]
    assert [path for path in files if b"hunter2" in path.read_bytes()] == []


def test_a_wheel_rebuilt_under_its_old_name_is_not_taken_from_the_cache(prepare, tmp_path):
    (tmp_path / "wheels").mkdir()
    for mark in ("first", "second"):
        name, data = build_wheel("lib", "1.0", f"mark = {mark!r}")
        (tmp_path / "wheels" / name).write_bytes(data)
        for options in ({"specs": ["lib==1.0"], "find_links": ["wheels"]}, {"specs": [f"wheels/{name}"]}):
            _, python = prepare("import lib", *options.pop("specs"), **options)
            assert say(python, "import lib; print(lib.mark)") == mark


def test_what_was_fetched_runs_offline_and_the_rest_is_refused(index, script, cli):
    index.add("lib", "1.0")
    index.add("lib", "2.0")
    case = script("import lib\nopen('ran', 'w')")
    assert cli("run", case, "--with", "lib==1.0", "--fetch-only").returncode == 0
    assert not os.path.exists("ran")
    asked = []
    index.intercept = lambda path, _: asked.append(path)
    assert cli("run", case, "--with", "lib==1.0", "--offline").returncode == 0
    refused = cli("run", case, "--with", "lib==2.0", "--offline")
    assert (refused.returncode, asked) == (2, [])
    assert "--fetch-only" in refused.stderr


def test_a_base_keeps_its_private_packages_and_is_not_changed(prepare, index, tmp_path):
    add_torch_family(index)
    index.add("mkl", "1.0", files={"mkl-1.0.data/data/lib/libmkl.so": "library"})
    name, data = build_wheel("private", "1.0", "main = lambda: print(__file__)", scripts="own = private:main")
    (tmp_path / name).write_bytes(data)
    subprocess.run([find_uv_bin(), "venv", "-q", "--no-cache", "-p", sys.executable, "base"], check=True)
    wanted = [name, "mkl", "torch==2.8.0", "torchvision", "intel-extension-for-pytorch", "numpy==1.26.4"]
    subprocess.run([find_uv_bin(), "pip", "install", "-q", "--no-cache", "-p", "base", *wanted], check=True)

    def contents():
        return {path: (stat.st_size, stat.st_mtime_ns) for path, stat in walk("base")}

    before, notes = contents(), []
    _, python = prepare("import torch, private", "torch==3.4.0", base="base", notify=notes.append)
    listing = "import importlib.metadata as m; print(sorted(d.name + d.version for d in m.distributions()))"
    assert (
        say(python, listing) == "['mkl1.0', 'numpy1.26.4', 'private1.0', 'torch3.4.0', 'torchvision0.40.0']"
    )
    assert (
        say(python, "import torch, private; print(torch.__version__); open(private.__file__, 'a').write('#')")
        == "3.4.0"
    )
    root = Path(python).parent.parent
    assert (root / "lib/libmkl.so").read_text() == "library"
    assert subprocess.check_output([root / "bin/own"], text=True).startswith(str(root))
    assert any("torchvision 0.23.0 to 0.40.0" in note for note in notes)
    assert any(note.startswith("left out intel-extension-for-pytorch") for note in notes)
    assert contents() == before

    next(Path("base").glob("lib/*/site-packages/private/__init__.py")).write_text("edited = True")
    _, python = prepare("import torch, private", "numpy==2.2.0", base="base")
    assert say(python, "import torch, private; print(torch.__version__, private.edited)") == "2.8.0 True"


def test_kernel_caches_are_apart_per_environment_and_driver(prepare, index, monkeypatch, tmp_path):
    index.add("lib", "1.0")
    index.add("lib", "2.0")

    def cache(version):
        return prepare("import lib", f"lib=={version}")[0].workload.env["TRITON_CACHE_DIR"]

    first = cache("1.0")
    assert cache("1.0") == first != cache("2.0")
    (tmp_path / "driver.icd").write_text(sys.executable)
    monkeypatch.setenv("OCL_ICD_VENDORS", str(tmp_path))
    assert cache("1.0") != first


def test_a_kernel_cache_that_the_user_placed_stays_in_their_own_environment(prepare, monkeypatch):
    monkeypatch.setenv("POCL_CACHE_DIR", "/scratch")
    case, python = prepare("")
    assert python == sys.executable
    assert "POCL_CACHE_DIR" not in case.workload.env
    assert case.workload.env == {}


def start(case, *args):
    return subprocess.Popen([sys.executable, "-m", "repro", "run", case, *args], stdout=subprocess.DEVNULL)


def test_processes_that_want_one_environment_at_once_fetch_it_once(index, script):
    wheel = index.add("lib", "1.0")
    index.intercept = lambda path, whole: time.sleep(0.5 * (whole and path.endswith(".whl")))
    case = script("import lib")
    processes = [start(case, "--with", "lib==1.0") for _ in range(3)]
    assert [process.wait() for process in processes] == [0, 0, 0]
    assert index.downloads == [wheel]


def test_a_build_that_is_killed_leaves_nothing_that_passes_for_an_environment(prepare, index, script):
    index.add("lib", "1.0")
    fetching, killed = threading.Event(), threading.Event()

    def hold(path, whole):
        if whole and path.endswith(".whl") and not killed.is_set():
            fetching.set()
            killed.wait(60)
            return 503
        return None

    index.intercept = hold
    process = start(script("import lib"), "--with", "lib==1.0")
    assert fetching.wait(60)
    process.kill()
    process.wait()
    killed.set()
    assert Cache(cache_folder()).contents() == []
    assert say(prepare("import lib", "lib==1.0")[1], "import lib; print(lib.__version__)") == "1.0"


def test_a_file_emptied_by_a_power_cut_is_fetched_again(prepare, index):
    index.add("lib", "1.0")
    _, python = prepare("import lib", "lib==1.0")
    Path(say(python, "import lib; print(lib.__file__)")).write_text("")
    assert say(prepare("import lib", "lib==1.0")[1], "import lib; print(lib.__version__)") == "1.0"


def test_the_budget_evicts_the_least_recently_used_and_never_one_in_use(index, script, cli):
    for version in "1234":
        # uv stores equal files once.
        index.add("lib", version, files=MEGABYTE | {"lib/data": version * 1_000_000})
    case = one_case(str(script("import lib")))

    def use(version):
        provisioner = Provisioner(EnvironmentChoice(with_=(f"lib=={version}",), cache_budget="3.9MB"), print)
        requirements = provisioner.requirements(case)
        return provisioner.build(requirements, provisioner.locker.lock(requirements))

    held = use("1")
    for version in "2324":
        use(version).close()
    listed = json.loads(cli("envs", "--json").stdout)
    assert [(one["versions"]["lib"], one["in_use"]) for one in listed] == [
        ("4", False),
        ("2", False),
        ("1", True),
    ]
    assert Cache(cache_folder()).size() < 3.9e6

    assert "removed 1 of 3" in cli("envs", "prune", listed[0]["id"]).stdout
    assert "is in use, and stays" in cli("envs", "prune", "--all").stdout
    assert say(held.python, "import lib; print('whole')") == "whole"
    held.close()
    Path("cache/mine.txt").write_text("not repro's")
    cli("envs", "prune", "--all")
    assert Cache(cache_folder()).size() == 0
    assert Path("cache/mine.txt").exists()


def test_a_damaged_wheel_is_the_releases_fault_but_a_failed_download_is_not(prepare, index):
    wheel = index.add("lib", "1.0")
    for status, own_fault in ((503, False), (404, True)):
        index.intercept = lambda path, whole, status=status: (
            status if whole and path.endswith(wheel) else None
        )
        with pytest.raises(ReproError) as raised:
            prepare("import lib", "lib==1.0")
        assert isinstance(raised.value, Unavailable) == own_fault


def test_a_full_disk_is_named(index, script, tmp_path):
    if subprocess.run(["unshare", "-rm", "mount", "-t", "tmpfs", "none", tmp_path]).returncode:
        pytest.skip("no small file system can be mounted")
    index.add("lib", "1.0", files=MEGABYTE)
    (tmp_path / "cache").mkdir()
    line = 'mount -t tmpfs -o size=600k none cache && exec "$@"'
    command = [sys.executable, "-m", "repro", "run", script("import lib"), "--with", "lib==1.0"]
    done = subprocess.run(["unshare", "-rm", "sh", "-c", line, "-", *command], capture_output=True, text=True)
    assert done.returncode == 2
    assert "the disk is full" in done.stderr


def test_a_copy_that_would_hide_the_release_under_test_is_refused(prepare, index, script, monkeypatch):
    index.add("lib", "1.0")
    monkeypatch.setenv("PYTHONPATH", str(script("", "checkout/lib/__init__.py").parent.parent))
    with pytest.raises(ReproError, match="checkout would be imported in place of the release under test"):
        prepare("import lib", "lib==1.0")


@pytest.mark.parametrize("row", ["private==0.3", "private  1.0  /home/me/private"])
def test_a_reports_private_package_is_not_replaced_by_a_namesake(prepare, index, script, row):
    add_torch_family(index)
    index.add("private", "1.0")
    with pytest.raises(Unavailable, match="private"):
        prepare("import private", with_report=str(script(f"numpy==2.2.0\n{row}", "report")))
    assert "private-1.0-py3-none-any.whl" not in index.downloads


def test_a_package_named_without_a_version_gets_the_reported_one(prepare, index, script):
    for name in ("lib", "other"):
        index.add(name, "1.0")
        index.add(name, "2.0")
    _, python = prepare("import other", "lib", with_report=str(script("lib==1.0\nother==1.0", "report")))
    assert say(python, "import lib, other; print(lib.__version__, other.__version__)") == "1.0 1.0"


def test_an_override_in_uvs_settings_cannot_replace_the_named_release(prepare, index, script, monkeypatch):
    index.add("lib", "1.0")
    index.add("lib", "2.0")
    monkeypatch.setenv("UV_CONFIG_FILE", str(script('override-dependencies = ["lib==2.0"]', "uv.toml")))
    with pytest.raises(ReproError, match="override"):
        prepare("import lib", "lib==1.0")


def test_uvs_settings_for_the_users_own_lock_file_are_not_ours(prepare, index, script, monkeypatch):
    index.add("lib", "1.0")
    own = script("# mine", "requirements.txt")
    monkeypatch.setenv("UV_CONFIG_FILE", str(script('[pip]\noutput-file = "requirements.txt"', "uv.toml")))
    assert say(prepare("import lib", "lib==1.0")[1], "import lib; print(lib.__version__)") == "1.0"
    assert own.read_text() == "# mine"


def test_an_arbitrary_version_that_no_index_has_is_named(prepare, index):
    index.add("lib", "1.0")
    with pytest.raises(Unavailable, match="no index has lib===latest"):
        prepare("import lib", "lib===latest")


def test_a_damaged_file_does_not_reach_the_next_environment_through_uvs_cache(prepare, index):
    index.add("lib", "1.0")
    index.add("other", "1.0")
    _, python = prepare("import lib", "lib==1.0")
    Path(say(python, "import lib; print(lib.__file__)")).write_text("")
    _, python = prepare("import lib", "lib==1.0", "other==1.0")
    assert say(python, "import lib; print(lib.__version__)") == "1.0"


def test_a_file_that_only_uvs_copy_has_lost_is_fetched_again(prepare, index):
    index.add("lib", "1.0", files={"lib/__init__.py": "import lib.core", "lib/core.py": "whole = True"})
    index.add("other", "1.0")
    prepare("import lib", "lib==1.0")
    (copy,) = cache_folder().glob("uv/archive*/*/lib/core.py")
    copy.unlink()
    assert say(prepare("import lib", "lib", "other")[1], "import lib; print(lib.core.whole)") == "True"


def test_a_record_that_is_a_little_off_or_a_shared_file_is_no_damage(prepare, index):
    name = index.add("lib", "1.0", files={"lib.py": "version = '1.0+cpu'", "tests/__init__.py": "# ours"})
    with zipfile.ZipFile(io.BytesIO(index.files[name])) as old, zipfile.ZipFile(name, "w") as new:
        for member in old.namelist():
            new.writestr(member, old.read(member).replace(b"+cpu", b""))
    index.files[name] = Path(name).read_bytes()
    index.add("other", "1.0", files={"tests/__init__.py": ""})
    prepare("", "lib", "other")
    assert len(index.downloads) == 2


def test_a_rebuilt_wheel_is_a_change_for_a_nightly_run(index, script, cli):
    def night(source):
        name, data = build_wheel("lib", "1.0", source)
        Path(name).write_bytes(data)
        return cli("nightly", "case.py", "--with", name, "--if-changed").returncode

    script("import lib")
    assert [night(""), night("import os; os.abort()")] == [0, 1]


def test_a_token_in_a_wheels_address_is_not_stored(index, script, cli):
    address = index.url.replace("simple", f"files/{index.add('lib', '1.0')}?token=hunter2&x=1")
    index.files["lib-1.0-py3-none-any.whl?token=hunter2&x=1"] = index.files["lib-1.0-py3-none-any.whl"]
    assert cli("run", script("import lib"), "--with", f"lib @ {address}").returncode == 0
    files = [*Path("results").rglob("*.json*"), *cache_folder().glob("plans/*")]
    assert [file for file in files if "hunter2" in file.read_text()] == []


def test_what_a_failed_build_fetched_goes_before_any_environment(prepare, index, cli):
    index.add("lib", "1.0")
    index.add("big", "1.0", files={"big.py": "#" * 3_000_000})
    broken = index.add("broken", "1.0")
    prepare("", "lib")
    index.intercept = lambda path, whole: time.sleep(1) or 503 if whole and path.endswith(broken) else None
    with pytest.raises(ReproError):
        prepare("", "big", "broken")
    assert Cache(cache_folder()).size() > 3e6
    assert "removed 0 of 1" in cli("envs", "prune", "--cache-budget", "2MB").stdout
    assert Cache(cache_folder()).size() < 2e6


def test_a_run_does_not_wait_for_anothers_download_in_order_to_evict(prepare, index, script):
    for name in ("old", "new"):
        index.add(name, "1.0", files={f"{name}.py": f"#{name}" * 250_000})
    slow, fetching, done = index.add("slow", "1.0"), threading.Event(), threading.Event()
    prepare("", "old")

    def hold(path, whole):
        if whole and path.endswith(slow):
            fetching.set()
            done.wait(60)

    index.intercept = hold
    with start(script("", "other.py"), "--with", "slow") as other:
        assert fetching.wait(60)
        prepare("import new", "new", cache_budget="1.5MB")
        still_fetching = other.poll() is None
        done.set()
    assert (still_fetching, other.returncode) == (True, 0)


def test_two_environments_share_one_download_and_one_copy(prepare, index):
    wheel = index.add("lib", "1.0", files=MEGABYTE)
    index.add("other", "1.0")
    prepare("import lib", "lib==1.0")
    prepare("import lib", "lib==1.0", "other==1.0")
    assert index.downloads.count(wheel) == 1
    assert Cache(cache_folder()).size() < 1.9e6


BACKEND = """
import pathlib, shutil
def build_wheel(folder, *_, **__):
    (wheel,) = pathlib.Path().glob("*.whl")
    return pathlib.Path(shutil.copy(wheel, folder)).name
"""


@pytest.mark.parametrize("kind", ["address", "folder", "archive", "git"])
def test_a_package_may_come_from_outside_an_index(prepare, index, script, tmp_path, kind):
    name = index.add("lib", "1.0")
    script(BACKEND, "lib/backend.py")
    script(
        '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]', "lib/pyproject.toml"
    )
    (tmp_path / "lib" / name).write_bytes(index.files[name])
    commit = "git init -q && git add . && git -c user.name=test -c user.email=test@localhost commit -qm first"
    subprocess.run(f"tar czf lib-1.0.tar.gz lib && cd lib && {commit}", shell=True, check=True)
    place = {
        "address": index.url.replace("simple", f"files/{name}"),
        "folder": (tmp_path / "lib").as_uri(),
        "archive": (tmp_path / "lib-1.0.tar.gz").as_uri(),
        "git": f"git+{(tmp_path / 'lib').as_uri()}",
    }[kind]
    assert say(prepare("import lib", f"lib @ {place}")[1], "import lib; print(lib.__version__)") == "1.0"
    if kind == "folder":
        (tmp_path / "lib" / name).write_bytes(build_wheel("lib", "1.0", "edited = True")[1])
        assert say(prepare("import lib", f"lib @ {place}")[1], "import lib; print(lib.edited)") == "True"


def test_an_environment_may_hold_nothing_but_python(prepare):
    assert say(prepare("", f"python=={OWN_PYTHON}")[1], "import sys; print(sys.prefix)") != sys.prefix


@pytest.mark.parametrize("asked", ["private==2.0", "app"])
def test_a_private_package_is_not_taken_from_a_later_index(cli, script, index, asked):
    index.add("private", "2.0")
    with Index() as own:
        own.add("private", "1.0")
        own.add("app", "1.0", requires=["private==2.0"])
        done = cli("run", script("import os"), "--with", asked, "--index", own.url)
    assert (done.returncode, "a stranger's" in done.stderr) == (2, True)


def test_a_command_gets_its_own_pytest(cli, index):
    index.add("numpy", "1.26.4")
    index.add("pytest", "9.0", "def main(): pass", scripts="pytest = pytest:main")
    done = cli("run", "--json", "--command", "pytest tests", "--with", "numpy==1.26.4")
    assert (done.returncode, json.loads(done.stdout)["versions"]["numpy"]) == (0, "1.26.4")
