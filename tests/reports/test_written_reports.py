import random
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt
from stored_runs import result, store, writing_to
from support import make_case

from repro.model.evidence import Evidence
from repro.model.machine import Gpu, Identity
from repro.model.result import Findings, Workaround
from repro.reports import grid
from repro.reports.comparison import comparison_text
from repro.reports.junit import junit_xml
from repro.reports.markdown import markdown_summary
from repro.reports.privacy import Scrubber
from repro.reports.upstream import upstream_report
from repro.store.journal import create_run
from repro.store.runs import read_run
from repro.store.snapshot import snapshot_of
from repro.workflows.nightly.comparison import compare

PIECES = [
    "<b>x</b>",
    "`",
    "```",
    "\n",
    "\r",
    "\n# ",
    "[x](y)",
    "![x](y)",
    "*x*",
    "_x_",
    "|",
    "\\",
    " ",
    "]]>",
]
PIECES += ["\x1b[2J", "\x00", "\x9b", "&amp;", "~~~", "\n    ", "<!--", "x", "\ufffe"]
OUR_TAGS = {"h1", "h2", "h3", "p", "ul", "li", "code", ""}
ALICE = Identity(host="lab7.example.org", user="alice", home="/data/people/alice", name="bench-3")


def markup_in(text):
    blocks = MarkdownIt("commonmark").enable(["table", "strikethrough"]).parse(text)
    tokens = [token for block in blocks for token in (block, *(block.children or ()))]
    headings = sum(token.type == "heading_open" for token in tokens)
    return {token.type if "html" in token.type else token.tag for token in tokens} - {"br"}, headings


def test_whatever_a_case_prints_stays_text_in_markdown_xml_and_the_terminal(tmp_path):
    rng = random.Random(3)
    counts = set()
    for attempt in range(25):
        text = "x" + "".join(rng.choices(PIECES, k=12))
        results = tmp_path / str(attempt)
        crash = result(
            text, "abort", text, reason=text, output=text, suspect=text, evidence=Evidence(last_words=text)
        )
        old = read_run(store(results, result(text), pocl="3.1"))
        new = read_run(store(results, crash, pocl=text, host=text))
        comparison = compare(snapshot_of(old), snapshot_of(new))
        pages = (markdown_summary(comparison, new), upstream_report(new, new.results[0]))
        assert all(markup_in(page)[0] <= OUR_TAGS for page in pages), text
        counts.add(tuple(markup_in(page)[1] for page in pages))
        suite = ElementTree.fromstring(junit_xml(comparison, new))
        assert [element.tag for element in suite.iter()] == ["testsuite", "testcase", "failure"]
        assert not set(comparison_text(comparison, new)) & set("\x1b\x00\x9b\r")
    assert len(counts) == 1


def test_the_markdown_summary_is_against_the_baseline(cli, tmp_path):
    store(tmp_path / "results", result("a.py"), result("b.py"), pocl="3.1")
    cli("accept")
    store(tmp_path / "results", result("a.py", "segfault"), pocl="5.0")
    lines = cli("report", "--markdown").stdout.splitlines()
    assert lines[0] == "## Regression: PoCL 3.1 to 5.0; 1 new failure, 1 lost coverage"
    assert "- `b.py`: pass, now missing" in lines


def test_the_markdown_summary_says_when_the_run_did_not_finish(tmp_path):
    for finished in (True, False):
        run = read_run(store(tmp_path, result("a.py"), finished=finished))
        assert ("did not finish" in markdown_summary(compare(None, snapshot_of(run)), run)) != finished


def test_a_summary_of_thousands_of_failures_fits_a_ci_page(tmp_path):
    noise = Evidence(last_words="x" * 3000)
    run = read_run(
        store(tmp_path, *(result(f"{n}.py", "abort", reason="y" * 999, evidence=noise) for n in range(2000)))
    )
    summary = markdown_summary(compare(None, snapshot_of(run)), run)
    assert len(summary.encode()) < 1 << 20
    assert "and 1900 more" in summary


def test_in_junit_only_a_regression_fails(tmp_path):
    old = read_run(store(tmp_path, result("known.py", "abort"), result("gone.py"), result("fine.py")))
    new = read_run(store(tmp_path, result("known.py", "abort"), result("fine.py")))
    suite = ElementTree.fromstring(junit_xml(compare(snapshot_of(old), snapshot_of(new)), new))
    verdicts = {case.get("name"): [child.tag for child in case] for case in suite}
    assert verdicts == {"known.py": ["skipped"], "fine.py": [], "gone.py": ["failure"]}


def test_junit_fails_a_first_night_on_which_nothing_ran(tmp_path):
    run = read_run(store(tmp_path, result("a.py", "skip")))
    assert ElementTree.fromstring(junit_xml(compare(None, snapshot_of(run)), run)).get("failures") == "1"


def test_an_upstream_report_keeps_the_gpu_that_the_machine_is_named_after(tmp_path):
    gpus = (Gpu(address="0", vendor="nvidia", name="NVIDIA H100 80GB"),)
    run = read_run(store(tmp_path, result("a.py", "abort", output="on h100"), name="h100", gpus=gpus))
    report = upstream_report(run, run.results[0])
    assert ("GPU: NVIDIA H100 80GB" in report, "on HOST" in report) == (True, True)


def test_the_value_of_a_secret_variable_is_removed_wherever_it_stands(cli, script, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "s3cr3t-of-the-shell")
    source = """
    # /// script
    # [tool.repro]
    # variants = [{ name = "v", env = { HF_TOKEN = "s3cr3t-of-the-header", OMP_PROC_BIND = "spread" } }]
    # ///
    import os
    os.environ["WANDB_API_KEY"] = "s3cr3t-of-the-script"
    SORT_KEY = "length"
    print(*map(os.getenv, ["HF_TOKEN", "WANDB_API_KEY"]))
    raise ValueError(os.environ["AWS_SECRET_ACCESS_KEY"])
    """
    cli("run", script(source))
    report = cli("report", "--upstream").stdout
    assert "s3cr3t" not in report
    assert all(kept in report for kept in ("REMOVED REMOVED", '"spread"', 'SORT_KEY = "length"'))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("/data/people/alice/env/lib.so", "~/env/lib.so"),
        ("LD_LIBRARY_PATH=/home/bob/lib:/data/people/alice", "LD_LIBRARY_PATH=~/lib:~"),
        ("file:///home/bob/x", "file://~/x"),
        ("alice@lab7:/tmp/torchinductor_alice", "USER@HOST:/tmp/torchinductor_USER"),
        ("[LAB7.example.org:29500] on bench-3", "[HOST:29500] on HOST"),
        ("https://me:s3cr3t@index.example/simple", "https://index.example/simple"),
        ("HF_TOKEN=s3cr3t TOKENIZERS_PARALLELISM=0 sh", "HF_TOKEN=REMOVED TOKENIZERS_PARALLELISM=0 sh"),
        ("malice in /opt/home/x and lab70", "malice in /opt/home/x and lab70"),
    ],
)
def test_names_and_homes_are_removed(text, expected):
    assert Scrubber([ALICE])(text) == expected


def test_removing_names_leaves_a_scripts_code_working():
    source = 'alice = "/data/people/alice/x"  # by alice\nprint(alice, f"{alice} by alice")\n'
    assert Scrubber([ALICE]).script(source) == 'alice = "~/x"  # by USER\nprint(alice, f"{alice} by USER")\n'


def test_an_upstream_report_has_the_control_and_what_the_searches_found(cli, tmp_path):
    results = tmp_path / "results"
    spec = make_case(
        name="a.py[x]",
        script="/data/people/alice/a.py",
        args=("--x",),
        env={"HF_TOKEN": "s3cr3t"},
        control="a.py",
    )
    failure = result(spec.name, "segfault", "sig", spec=spec, output="alice on lab7 was here")
    run = store(
        results,
        failure,
        result("a.py"),
        result("b.py", "error"),
        identity=ALICE,
        packages={"torch": "2.8.0", "alices-project": "1"},
    )
    with writing_to(create_run(results)) as journal:
        workaround = Workaround("one thread", "OMP_NUM_THREADS=1 python /data/people/alice/a.py")
        journal.add_findings(
            Findings(case=spec.name, signature="sig", workarounds=[workaround], reduced_script="tiny()")
        )
        journal.add_findings(Findings(case=spec.name, signature="another", reduced_script="unrelated()"))
    assert "choose one with --case" in cli("report", "--upstream", "--run", run).stderr
    report = cli("report", "--upstream", "--run", run, "--case", "[x]").stdout
    for expected in (
        "python a.py --x",
        "torch: 2.8.0",
        "same run: pass",
        "tiny()",
        "python ~/a.py",
        "USER on HOST",
    ):
        assert expected in report
    for private in ("alice", "lab7", "s3cr3t", "unrelated"):
        assert private not in report


def test_an_upstream_report_of_a_real_crash_reproduces_it(cli, script, tmp_path):
    path = script("import ctypes\nctypes.string_at(8)\n")
    cli("run", path)
    path.write_text("# since edited\n")
    report = cli("report", "--upstream").stdout
    blocks = {
        token.info: token.content for token in reversed(MarkdownIt().parse(report)) if token.type == "fence"
    }
    assert blocks["python"] == "import ctypes\nctypes.string_at(8)\n"
    assert blocks["sh"] == "python case.py\n"
    assert "string_at" in blocks["text"]


def test_a_pass_that_repeats_night_after_night_is_described_once(tmp_path, monkeypatch):
    described = []
    monkeypatch.setattr(grid, "describe", lambda each, full: described.append(each) or "")
    page = grid.Grid()
    for night in range(3):
        page.add(store(tmp_path, result("a.py", seconds=night)), all_output=False)
    assert len(described) == 1
