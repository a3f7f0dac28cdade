import os
import random
import shutil
import sys

from support import make_case

from repro.workflows.reduce import folder_copy as mirror
from repro.workflows.reduce.folder_copy import FolderCopy, plan_copy
from repro.workflows.reduce.sandbox import Sandbox


def contents(folder):
    return {
        str(path.relative_to(folder)): path.read_bytes() if path.is_file() else None
        for path in folder.rglob("*")
    }


def mirrored(project, tmp_path):
    (tmp_path / "scratch").mkdir()
    copy = FolderCopy(tmp_path / "scratch/root", plan_copy([project], [tmp_path / "scratch"]))
    copy.restore()
    return copy, copy.path(project)


def test_whatever_a_candidate_does_is_undone_and_the_real_folder_is_untouched(tmp_path, script):
    for name in ("a.py", "data/b.csv", "data/deep/c.txt", "runs/last.pt"):
        script(name, f"project/{name}")
    project = tmp_path / "project"
    before = contents(project)
    copy, inside = mirrored(project, tmp_path)
    chooser = random.Random(1)
    for _ in range(60):
        path = chooser.choice(sorted(inside.rglob("*")))
        match chooser.randrange(4), path.is_dir():
            case 0, True:
                shutil.rmtree(path)
            case 1, True:
                (path / "new").mkdir()
                path.chmod(0o500)
            case 0, False:
                path.write_text("x" * path.stat().st_size)
            case 1, False:
                path.unlink()
                path.symlink_to(project)
            case _:
                path.rename(inside / "moved")
        copy.restore()
        assert contents(inside) == before
    assert contents(project) == before


def test_large_files_crowded_folders_and_the_parents_entries_are_links(tmp_path, script, monkeypatch):
    monkeypatch.setattr(mirror, "LARGEST_COPY", 10)
    monkeypatch.setattr(mirror, "MOST_ENTRIES", 30)
    script("x" * 11, "project/large.bin")
    script("shared", "data/table.csv")
    for number in range(31):
        script("", f"project/images/{number}.png")
    _, inside = mirrored(tmp_path / "project", tmp_path)
    assert (inside / "large.bin").is_symlink()
    assert (inside / "images").is_symlink()
    assert len(os.listdir(inside / "images")) == 31
    assert (inside / "../data/table.csv").read_text() == "shared"


def test_a_script_with_no_room_left_for_its_copy_is_not_overwritten(tmp_path, script, session, monkeypatch):
    monkeypatch.setattr(mirror, "ALL_COPIES", 100)
    script("x" * 99, "project/data.bin")
    original = script("years = 'of work'\n", "project/train.py")
    case = make_case(name="train.py", script="train.py", cwd=str(original.parent))
    plan = plan_copy([original.parent], [tmp_path / "scratch"])
    box = Sandbox(session, tmp_path / "scratch", plan, case, sys.executable)
    for status in (3, 4):
        assert f"status {status}" in box.run(f"raise SystemExit({status})\n", case.limits, fork=False).reason
    assert original.read_text() == "years = 'of work'\n"
