"""`draftline drafter eval`."""

import json
import shutil

import numpy as np
import pytest
from safetensors.torch import load_file, save_file
from typer.testing import CliRunner

from draftline.cli import drafter
from draftline_inference.core.errors import InferenceError
from draftline_inference.measuring.evaluation import count_repeats
from draftline_inference.measuring.figures import Bootstrap


@pytest.fixture
def evaluate(tiny_target, tiny_prompts, trained_drafter):
    def run(*more):
        given = ["--model", tiny_target, "--prompts", tiny_prompts, "--max-tokens", 16]
        given += [] if "--drafter" in more else ["--drafter", trained_drafter]
        return CliRunner().invoke(drafter.app, ["eval", *map(str, [*given, *more])], catch_exceptions=False).stdout

    return run


def test_two_drafters_are_compared_on_each_file(evaluate, random_drafter, tmp_path):
    (other := tmp_path / "other $1$.txt").write_text("Why?\nHow?\nWhen?")
    report = evaluate("--against", random_drafter, "--prompts", other, "--plot", tmp_path / "plot.svg", "--json")
    learnt, unseen = json.loads(report)["files"]
    good, bad = learnt["drafters"]
    assert (learnt["prompts"], learnt["generated_tokens"], unseen["prompts"]) == (16, 256, 3)
    assert good["acceptance_length"]["low"] > 1.3 > bad["acceptance_length"]["high"]
    assert good["identical_outputs"] == bad["identical_outputs"] == 1
    by_position = [each["value"] for each in good["acceptance_by_position"]]
    assert by_position == sorted(by_position, reverse=True)
    assert 1 + sum(by_position) == pytest.approx(good["acceptance_length"]["value"], abs=0.001)
    speeds = [each["tokens_per_second"]["value"] for each in (good, bad)]
    assert learnt["first_over_second"]["value"] == pytest.approx(speeds[0] / speeds[1], abs=0.001)
    assert [each["over_first"]["value"] for each in learnt["drafters"]] == pytest.approx(
        [1, speeds[1] / speeds[0]], abs=0.001
    )
    assert good["speedup"]["value"] == pytest.approx(speeds[0] / learnt["plain_tokens_per_second"]["value"], abs=0.001)
    assert "position in the block" in (tmp_path / "plot.svg").read_text()


def test_the_table_can_show_what_the_selector_adds(evaluate, trained_drafter, tmp_path):
    weights = load_file(file := shutil.copytree(trained_drafter, tmp_path / "drafter") / "model.safetensors")
    [gate] = [name for name in weights if "selector" in name and "projection" in name]
    save_file(weights | {gate: -1000 * weights[gate]}, file)  # so that it chooses badly
    lines = evaluate("--no-selector", "--drafter", file.parent).splitlines()
    assert lines[3].split() == ["drafter", "drafter,", "no", "selector"]
    _, _, with_it, _, _, without, *_ = lines[4].split()
    assert float(without) > 2 > float(with_it)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--limit", 1], "an interval needs"),
        (["--plot", "plot.doc"], "ending in .png"),
        (["--against", "shipped"], "made for another target"),
        (["--drafter", "none"], "no drafter to measure"),
    ],
)
def test_a_mistake_is_found_before_anything_is_measured(evaluate, monkeypatch, arguments, message):
    monkeypatch.delattr("draftline_inference.measuring.evaluation.evaluate")
    with pytest.raises(InferenceError, match=message):
        evaluate(*arguments)


def test_equal_speeds_are_seldom_called_different_and_a_tenth_more_is_seen():
    rng, bootstrap, tokens = np.random.default_rng(0), Bootstrap(48), [100] * 48

    def is_called_faster(gain):
        own = rng.uniform(0.3, 1.5, 48)  # prompts differ far more than drafters do, so the comparison must be paired
        first, second = (bootstrap.ratio(tokens, own * rng.lognormal(0, 0.1, 48) / each) for each in (gain, 1))
        return bootstrap.estimate(first / second).low > 1

    assert sum(is_called_faster(1) for _ in range(200)) <= 12
    assert sum(is_called_faster(1.1) for _ in range(50)) >= 45


def test_repeated_and_copied_phrases_are_counted_apart():
    assert count_repeats([9, 1, 2, 3, 4, 5], [1, 2, 3, 4, 5, 1, 2, 3, 4, 7]) == (1, 2)
    assert count_repeats([1, 2, 3], [1, 2, 3]) == (0, 0)


@pytest.mark.parametrize("prompts", [3, 8])
def test_intervals_over_a_few_prompts_still_hold_the_truth_19_times_in_20(prompts):
    rng, bootstrap = np.random.default_rng(0), Bootstrap(prompts)
    found = [bootstrap.estimate(bootstrap.ratio(rng.normal(30, 2, prompts), [1] * prompts)) for _ in range(400)]
    assert 0.91 < np.mean([each.low <= 30 <= each.high for each in found]) < 0.98
