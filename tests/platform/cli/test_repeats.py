import pytest
import typer

from draftline.cli import admin
from draftline.cli.main import app


def commands(group):
    for each in (admin.commands() if group.name == "admin" else group.commands).values():
        yield from commands(each) if hasattr(each, "commands") else [each]


def test_every_option_that_takes_one_value_is_refused_by_name_when_it_is_given_twice():
    refused = set()
    for command in commands(typer.main.get_command(app)):
        for option in command.params:
            if option.param_type_name == "option" and not option.multiple and not option.is_flag:
                flag = option.opts[0]
                with pytest.raises(typer.TyperException, match=f"{flag} is given 2 times"):
                    command.make_context(command.name, [flag, "A", f"{flag}=B"])
                refused.add((command.name, flag))
    assert {("worker", "--model"), ("add-model", "--pool"), ("worker", "--preset")} <= refused


def test_a_switch_cannot_be_both_on_and_off_but_a_list_and_vllms_arguments_can_repeat():
    by_name = {each.name: each for each in commands(typer.main.get_command(app))}
    with pytest.raises(typer.TyperException, match="--on or --off"):
        by_name["switch-promo"].make_context("", ["CODE", "--on", "--off"])
    by_name["set-model"].make_context("", ["m", "--private-to=a", "--private-to=b", "--json", "--json"])
    by_name["up"].make_context("", ["--port=1", "--", "--port=2", "--port=3"])
