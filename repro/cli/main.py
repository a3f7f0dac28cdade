"""The command group. A command's module is imported only when it runs, to keep start-up short."""

import importlib
import signal
import sys

import click

from repro.cli.streams import harden
from repro.errors import Interrupted, ReproError, working_folder

COMMANDS = {
    "run": "Run a script, module, test, notebook or command, and say what happened.",
    "show": "Print stored results with all their evidence.",
    "inspect": "Say where a job that is already running is stuck, or read a core file.",
    "doctor": "Describe this machine and say which devices are usable.",
    "nightly": "Run the cases and compare them with the accepted baseline.",
    "accept": "Make a run the baseline.",
    "compare": "Compare two runs.",
    "report": "Write an HTML grid, a Markdown summary or an upstream bug report.",
    "prune": "Delete old runs, never a baseline.",
    "bisect": "Find the release at which a failure starts or ends.",
    "scan": "Run every release in a range and draw the timeline.",
    "envs": "List and prune the cached environments.",
    "sweep": "Find the settings that avoid a failure.",
    "reduce": "Shrink a failing script to a minimal one.",
}
_MODULES = {"accept": "nightly", "compare": "nightly", "scan": "bisect", "prune": "show"}


class LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        module = importlib.import_module(f"repro.cli.{_MODULES.get(cmd_name, cmd_name)}")
        command: click.Command = getattr(module, cmd_name)
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(COMMANDS.items()))

    def invoke(self, ctx: click.Context) -> None:
        """Commands return their exit status; this is the one place that prints errors."""
        try:
            working_folder()
            ctx.exit(super().invoke(ctx) or 0)
        except ReproError as error:
            click.echo(f"repro: {error}", err=True)
            ctx.exit(2)
        except KeyboardInterrupt as stop:
            click.echo("repro: interrupted", err=True)
            ctx.exit(128 + (stop.args[0] if isinstance(stop, Interrupted) else signal.SIGINT))


@click.group(cls=LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="repro")
def group() -> None:
    """Reproduce native crashes and hangs in isolation.

    Exit status: 0 when all is well, 1 for a finding, 2 when the command could not do what was asked.
    """


def _print_backtraces(*_: object) -> None:
    from repro.engine.controller.connection import request_backtraces
    from repro.reports.text import describe_processes

    request_backtraces(lambda processes: click.echo(describe_processes(processes), err=True))


def main() -> None:
    signal.signal(signal.SIGTERM, Interrupted.on_signal)
    if signal.getsignal(signal.SIGHUP) == signal.SIG_DFL:
        signal.signal(signal.SIGHUP, Interrupted.on_signal)
    signal.signal(signal.SIGUSR1, _print_backtraces)
    try:
        harden()
        group(prog_name="repro")
    except ReproError as error:
        click.echo(f"repro: {error}", err=True)
        sys.exit(2)
    except Exception:
        # Python's own status, 1, would read as a finding.
        sys.excepthook(*sys.exc_info())
        sys.exit(2)
