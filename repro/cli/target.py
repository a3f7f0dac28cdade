"""The options that choose the interpreter."""

import functools
import re
from collections.abc import Callable
from typing import Any

import click

from repro.environments.choice import Target
from repro.environments.options import OPTIONS, Option

_SPEC_OPTIONS = ("--with", "--good", "--bad", "--from", "--to")


def notify(note: str) -> None:
    from repro.reports.text import printable

    click.echo(f"repro: {printable(note)}", err=True)


def click_option(option: Option) -> Callable[[Callable[..., int]], Callable[..., int]]:
    kind: dict[str, Any] = (
        {"metavar": option.metavar, "multiple": option.repeats} if option.metavar else {"is_flag": True}
    )
    return click.option(f"--{option.name}", option.field, help=option.help, **kind)


def target_options(command: Callable[..., int]) -> Callable[..., int]:
    """Adds the options, and passes them to the command as one `target`."""

    @functools.wraps(command)
    def wrapper(**values: Any) -> int:
        chosen = {option.field: values.pop(f"target_{option.field}") for option in OPTIONS}
        return command(target=Target(notify=notify, **chosen), **values)

    decorated: Callable[..., int] = wrapper
    for option in reversed(OPTIONS):
        decorated = click_option(option._replace(field=f"target_{option.field}"))(decorated)
    return decorated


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
