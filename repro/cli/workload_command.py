"""What the commands that run a workload do alike."""

import json
import re
from typing import Any, cast

import click

import repro
from repro.cli.console import Console
from repro.environments.options import OPTIONS
from repro.errors import NothingToStudy
from repro.reports.text import printable

_SPEC_OPTIONS = ("--with", "--good", "--bad", "--from", "--to")


class WorkloadCommand(click.Command):
    """Passes what follows `--` as `args`."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        split = args.index("--") if "--" in args else len(args)
        ctx.params["args"] = tuple(args[split + 1 :])
        try:
            return super().parse_args(ctx, join_specs(args[:split]))
        except click.UsageError as error:
            from repro.workflows.mistakes import as_command, is_program

            if args and is_program(args[0]):
                raise click.UsageError(f"to run a program, {as_command(args)}", ctx) from None
            if isinstance(error, click.NoSuchOption) or "extra argument" in error.message:
                advice = "The workload's own arguments go after --."
                raise click.UsageError(f"{error.format_message()} {advice}", ctx) from None
            raise

    def collect_usage_pieces(self, ctx: click.Context) -> list[str]:
        return [*super().collect_usage_pieces(ctx), "[-- ITS ARGUMENTS]"]


class OneEnvironmentCommand(WorkloadCommand):
    """Each case has one environment, so `--fetch-only` is the same for all of these."""

    def invoke(self, ctx: click.Context) -> Any:
        given = ctx.params
        if given.pop("fetch_only"):
            names = given.keys() & {
                "command",
                "module",
                "args",
                "variant",
                "require",
                *(o.keyword for o in OPTIONS),
            }
            wanted = {name: given[name] for name in names}
            if "workload" in given:
                from repro.workflows.options import Options, start_search

                # A search takes exactly one case.
                start_search(given["workload"], cast(Options, wanted))
            return repro.fetch(given.get("workloads") or given.get("workload"), observer=Console(), **wanted)
        try:
            return super().invoke(ctx)
        except NothingToStudy as why:
            click.echo(
                json.dumps({"answer": False, "reason": str(why)}) if given["as_json"] else printable(str(why))
            )
            return 1


def join_specs(args: list[str]) -> list[str]:
    """Makes `--with ipex 1.12.0` mean `--with 'ipex 1.12.0'`."""
    joined: list[str] = []
    for word in args:
        after_name = (
            len(joined) > 1 and joined[-2] in _SPEC_OPTIONS and re.fullmatch(r"[A-Za-z][\w-]*", joined[-1])
        )
        if after_name and re.fullmatch(r"v?\d+(\.\d+)+((a|b|rc|\.dev|\.post)\d+)*(\+[\w.]+)?", word):
            joined[-1] += f" {word}"
        else:
            joined.append(word)
    return joined
