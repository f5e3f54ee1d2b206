"""Options that commands share, and checks for options that conflict or are given twice."""

from collections import Counter
from collections.abc import Iterable
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperOption

from draftline.core.errors import DraftlineError

Host = Annotated[str, typer.Option(help="The address to listen on.")]
Port = Annotated[int, typer.Option(min=1, max=65535, help="The port to listen on.")]


class _Command(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        *_, given = self.make_parser(ctx).parse_args(list(args))
        for option, times in Counter(given).items():
            loses_one = isinstance(option, TyperOption) and (not option.is_flag or option.secondary_opts)
            if times > 1 and loses_one and not option.multiple:
                names = " or ".join([option.opts[0], *option.secondary_opts])
                ctx.fail(f"{names} is given {times} times, and takes one value. Give it once.")
        return super().parse_args(ctx, args)


def typed(context: typer.Context, parameter: str) -> bool:
    """Whether an option was given on the command line.

    A value from the environment may be meant for another command.
    """
    source = context.get_parameter_source(parameter)
    return bool(source and source.name == "COMMANDLINE" and context.params[parameter] not in (None, (), []))


def refuse(context: typer.Context, parameters: Iterable[str], why: str) -> None:
    """Raise if any of these options was given. `why` completes the sentence that begins with its name."""
    for parameter in parameters:
        if typed(context, parameter):
            if parameter == "vllm_arguments":
                raise DraftlineError(f"The argument {context.params[parameter][0].partition('=')[0]!r} {why}")
            raise DraftlineError(f"--{parameter.replace('_', '-')} {why}")


def refuse_repeats(app: typer.Typer) -> None:
    """Make every command refuse a second value for an option that takes one. Typer would drop the first."""
    for command in app.registered_commands:
        command.cls = _Command
    for group in app.registered_groups:
        assert group.typer_instance
        refuse_repeats(group.typer_instance)
