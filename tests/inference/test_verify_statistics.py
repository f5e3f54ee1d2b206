import numpy as np
import pytest
from scipy import stats

from draftline.cli.verify import DEFAULT_TOKENS
from draftline_inference.engine.request import SamplingParams
from draftline_inference.engine.sampling import probabilities
from draftline_inference.verify import sensitivity, uniformity

LOGITS = -1.4 * np.log(np.arange(1, 3001, dtype=np.float32))  # Zipf's law, as in text
ORDERED = probabilities(LOGITS, SamplingParams())


def places(host, shape, reference=ORDERED):
    rng = np.random.default_rng(0)
    return rng.uniform(*uniformity.cdf_intervals(reference, reference[rng.choice(len(host), shape, p=host)]))


def failure_rate(sampling, runs=400):
    drawn = places(probabilities(LOGITS, sampling), (runs, DEFAULT_TOKENS))
    return np.mean([not all(each.passed for each in uniformity.judge(run)) for run in drawn])


def test_places_are_uniform_even_with_ties_and_one_likely_token():
    reference = np.array([0.7, 0.1, 0.1, 0.05, 0.05, 0])
    assert stats.kstest(places(reference, 50_000, reference), "uniform").pvalue > 0.01


def test_a_token_that_the_reference_rules_out_lands_at_the_very_end():
    assert uniformity.cdf_intervals(np.array([0.75, 0.25, 0]), np.array([0.0])) == ([1], [1])


@pytest.mark.parametrize("count", [200, DEFAULT_TOKENS, 100_000])
def test_the_limits_keep_false_alarms_to_one_in_a_hundred_at_the_edge_of_the_tolerance(count):
    limits, slack = uniformity.limits(count), uniformity.TOLERANCE
    fewest, most = (round(share * count) for share in limits["tail"])
    rate = (
        stats.kstwo.sf(limits["shape"][1] - slack, count)
        + 2 * stats.norm.cdf(limits["mean"][0], 0.5 - slack, (12 * count) ** -0.5)
        + stats.binom.cdf(fewest - 1, count, uniformity.TAIL - slack)
        + stats.binom.sf(most, count, uniformity.TAIL + slack)
    )
    assert 0.007 < rate <= 0.01


def test_places_that_bunch_in_the_middle_fail_on_shape_alone():
    bunched = np.linspace(0, 1, 1000)
    bunched[300:700] = 0.5
    shape, mean, tail = uniformity.judge(bunched)
    assert (shape.passed, mean.passed, tail.passed) == (False, True, True)
    assert shape.observed == pytest.approx(stats.kstest(bunched, "uniform").statistic)


def test_a_huge_sample_forgives_rounding():
    rounded = probabilities(LOGITS, SamplingParams(temperature=1.003))
    shape, mean, tail = uniformity.judge(places(rounded, 1_000_000))
    assert (mean.observed - 0.5) / (12 * 1_000_000) ** -0.5 > 4  # without the tolerance it would fail
    assert (shape.passed, mean.passed, tail.passed) == (True, True, True)


def test_the_faults_that_a_run_says_it_could_see_are_caught_and_much_smaller_ones_are_not():
    seen = sensitivity.estimate(np.tile(sensitivity.rank_bands(ORDERED), (DEFAULT_TOKENS, 1)), len(ORDERED))
    for temperature in seen.temperature_below, seen.temperature_above:
        assert failure_rate(SamplingParams(temperature=temperature)) > 0.97
        assert failure_rate(SamplingParams(temperature=(1 + temperature) / 2)) < 0.8
    assert (
        failure_rate(SamplingParams(top_p=seen.top_p)) > 0.97 > failure_rate(SamplingParams(top_p=(1 + seen.top_p) / 2))
    )
    assert failure_rate(SamplingParams(top_k=seen.top_k)) > 0.97 > failure_rate(SamplingParams(top_k=5 * seen.top_k))


def test_a_model_that_leaves_no_choice_can_show_no_fault():
    certain = sensitivity.rank_bands(np.eye(100)[0])
    assert sensitivity.estimate(np.tile(certain, (500, 1)), 100) == sensitivity.Sensitivity(None, None, None, None)
