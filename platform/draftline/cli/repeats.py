"""Refusing an option that takes one value and is given twice. Typer would keep the last, and drop the first."""

from collections import Counter
from typing import Any

import typer
from typer.core import TyperCommand, TyperOption


class _Command(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        *_, given = self.make_parser(ctx).parse_args(list(args))
        for option, times in Counter(given).items():
            loses_one = isinstance(option, TyperOption) and (not option.is_flag or option.secondary_opts)
            if times > 1 and loses_one and not option.multiple:
                names = " or ".join([option.opts[0], *option.secondary_opts])
                ctx.fail(f"{names} is given {times} times, and takes one value. Give it once.")
        return super().parse_args(ctx, args)


def refuse_in(app: typer.Typer) -> None:
    for command in app.registered_commands:
        command.cls = _Command
    for group in app.registered_groups:
        assert group.typer_instance
        refuse_in(group.typer_instance)
