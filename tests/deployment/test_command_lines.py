"""Every command line that a deployment runs is one that `draftline` takes."""

import json
import re
from pathlib import Path

import pytest
import typer
import yaml

from draftline_inference.vllm import preset as presets
from tests.support.admin_commands import parse
from tests.support.cluster import ROOT


def in_chart():
    """There is no Helm here. tests/infra holds this file to what the chart renders."""
    return [line.split() for line in Path(__file__).with_name("chart-commands.txt").read_text().splitlines()]


def in_compose():
    for name in ("compose.yaml", "gpu-host.yaml"):
        text = (ROOT / "infra/compose" / name).read_text()
        text = re.sub(r"\$\{\w+:-(.*?)\}", r"\1", text)
        text = re.sub(r"\$\{GPU_PRESET.*?\}", "qwen3.5-4b", text)
        for service in yaml.safe_load(text)["services"].values():
            if service.get("image", "draftline/").startswith("draftline/"):
                yield service["command"]


def in_dockerfile():
    return map(json.loads, re.findall(r"^CMD (.*)", (ROOT / "infra/Dockerfile").read_text(), re.MULTILINE))


@pytest.mark.parametrize("source", [in_chart, in_compose, in_dockerfile])
def test_the_parser_takes_every_command_line(source):
    parsed = [parse(arguments) for arguments in source()]
    assert parsed
    for name in filter(None, (parameters.get("preset") for parameters in parsed)):
        presets.choose(name)


@pytest.mark.parametrize("mistake", ["serve --notice=10", "serve --processes=0", "admin add-pool"])
def test_the_same_parser_refuses_a_mistake(mistake):
    with pytest.raises(typer.TyperException):
        parse(mistake.split())
