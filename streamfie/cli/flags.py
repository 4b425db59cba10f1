"""Command-line flags, made from the declarations in `options`."""

import functools
import logging
import typing
from collections.abc import Callable
from dataclasses import Field, fields
from typing import Any

import click

from streamfie.io.progress import log
from streamfie.options import Options

SOME_FAILED = 3
Command = Callable[..., Any]


def _flag(declared: Field[Any]) -> Callable[[Command], Command]:
    name = "--" + declared.name.replace("_", "-")
    about = declared.metadata
    if declared.type is bool:
        return click.option(name, is_flag=True, help=about["help"])
    kind = (typing.get_args(declared.type) or (declared.type,))[0]
    return click.option(
        name,
        type=kind,
        default=declared.default,
        multiple=typing.get_origin(declared.type) is tuple,
        show_default=declared.default not in (None, ()),
        metavar=about["metavar"] or "|".join(about["choices"]),
        help=about["help"],
    )


def _set_level(level: int, _context: click.Context, _parameter: click.Parameter, is_set: bool) -> None:
    if is_set:
        log.setLevel(level)


def with_options(**groups: type[Options]) -> Callable[[Command], Command]:
    """Add a flag for each field of each group, and pass the groups under these argument names."""

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def gathered(**given: Any) -> Any:
            made = {
                name: group(**{f.name: given.pop(f.name) for f in fields(group) if f.metadata})
                for name, group in groups.items()
            }
            return command(**given, **made)

        flags = [
            _flag(declared) for group in groups.values() for declared in fields(group) if declared.metadata
        ]
        for name, level, text in (
            ("--quiet", logging.WARNING, "Print only problems."),
            ("--debug", logging.DEBUG, "Print tracebacks."),
        ):
            flags.append(
                click.option(
                    name,
                    is_flag=True,
                    is_eager=True,
                    expose_value=False,
                    callback=functools.partial(_set_level, level),
                    help=text,
                )
            )
        return functools.reduce(
            lambda wrapped, flag: flag(wrapped), reversed(flags), typing.cast(Command, gathered)
        )

    return decorate


def path(name: str, text: str, metavar: str = "PATH", required: bool = True) -> Callable[[Command], Command]:
    return click.option(name, required=required, metavar=metavar, help=text)


def exit_status(n_good: int, n_failed: int) -> int:
    return 0 if not n_failed else SOME_FAILED if n_good else 1
