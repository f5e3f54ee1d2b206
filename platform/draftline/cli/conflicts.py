"""Options that cannot be used together."""

from collections.abc import Iterable

import typer

from draftline.core.errors import DraftlineError


def typed(context: typer.Context, parameter: str) -> bool:
    """A value from the environment does not count: it may be meant for another command."""
    source = context.get_parameter_source(parameter)
    return bool(source and source.name == "COMMANDLINE" and context.params[parameter] not in (None, (), []))


def refuse(context: typer.Context, parameters: Iterable[str], why: str) -> None:
    for parameter in parameters:
        if typed(context, parameter):
            if parameter == "vllm_arguments":
                raise DraftlineError(f"The argument {context.params[parameter][0].partition('=')[0]!r} {why}")
            raise DraftlineError(f"--{parameter.replace('_', '-')} {why}")
