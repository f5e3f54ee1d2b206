"""What can be known of the images without building them."""

import re
import tomllib

import yaml
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from draftline_inference.vllm.failures import VLLM_VERSION
from tests.support.cluster import ROOT

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]


def pins_in(name):
    return set((ROOT / "requirements" / name).read_text().splitlines())


def test_the_control_plane_has_the_tested_version_of_every_dependency_but_the_engines():
    pins = pins_in("control-plane.txt")
    assert pins < pins_in("run.txt"), "Run scripts/lock."
    needed = {canonicalize_name(Requirement(each).name) for each in PROJECT["dependencies"]}
    assert needed - {Requirement(pin).name for pin in pins} == {"matplotlib", "sentence-transformers", "torch"}, (
        "Run scripts/lock."
    )


def test_one_release_of_vllm_is_named_everywhere():
    files = ["infra/Dockerfile", "pyproject.toml", "docs/running/models.md"]
    files += ["tests/engines/install", "tests/presets/install"]
    for file in files:
        assert set(re.findall(r"vllm(?:==|-openai:v)([\d.]+)", (ROOT / file).read_text())) == {VLLM_VERSION}, file


def test_the_chart_and_compose_name_this_version_of_the_images():
    assert yaml.safe_load((ROOT / "infra/chart/Chart.yaml").read_text())["appVersion"] == PROJECT["version"]
    compose = "".join(path.read_text() for path in (ROOT / "infra/compose").glob("*.yaml"))
    assert set(re.findall(r"image: draftline/.*:(.*)", compose)) == {PROJECT["version"]}
