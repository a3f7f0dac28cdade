"""`run` and `run_all`."""

from pathlib import Path

from msgspec.structs import replace
from typing_extensions import Unpack

from repro.disk import Place, Places, remove_report, write_report
from repro.errors import ReproError
from repro.model import Result, most_telling
from repro.store.runs import read_output
from repro.workflows.options import RunOptions, names_a_workload
from repro.workflows.run import Batch, run_batch


def run(
    workload: Place | None = None, *, junitxml: Place | None = None, **options: Unpack[RunOptions]
) -> Result:
    """Runs a file, a test, a `module` or a `command`. Of several variants or repeats, returns the worst."""
    if not names_a_workload(workload, options):
        raise ReproError("give a script, a module or a command; run_all() runs the bundled cases")
    batch = run_all(workload, junitxml=junitxml, **options)
    result = most_telling(batch.results)
    return replace(result, output=read_output(batch.folder, result))


def run_all(
    workloads: Places | None = None, *, junitxml: Place | None = None, **options: Unpack[RunOptions]
) -> Batch:
    """Runs files, variants, tests and folders; by default the bundled cases."""
    if not junitxml:
        return run_batch(workloads, **options)
    from repro.reports.junit import batch_xml

    # If the run ends early, a CI job must not publish an older verdict.
    remove_report(Path(junitxml))
    batch = run_batch(workloads, **options)
    write_report(Path(junitxml), batch_xml(batch))
    return batch
