import pytest

from draftline.fleet.pools import pools
from draftline.fleet.workers import controls
from draftline.ops.pool_check import runs
from draftline.ops.pool_check.api import CheckPlan
from draftline.ops.pool_check.report import CheckOptions, Level, recommend
from tests.platform.gateway.conftest import worker  # noqa: F401
from tests.web.reading import text

GOOD = ("get_weather", '{"city": "Lisbon", "unit": "celsius"}')


@pytest.fixture
def check(worker, staff):  # noqa: F811
    def run(**plan):
        route = f"/api/v1/pools/{worker.row.pool_id}/checks"
        asked = staff.browser.post(
            route, {"concurrency": [1], "tool_calls": 2, "min_speed": 0, **plan}, "application/json"
        )
        runs.run_next()
        return staff.browser.get(route).json()["data"][0] if asked.status_code == 202 else asked.json()["error"]

    return run


def test_it_measures_each_level_at_that_load_and_prices_a_million_tokens(check, worker, staff):  # noqa: F811
    worker.script.reply, worker.script.seconds_a_chunk = lambda body: {"calls": [GOOD] * ("tools" in body)}, 0.01
    pools.change(worker.row.pool, None, gpu_hour_cost_nanos=18 * 10**8, gpus_per_worker=2)
    controls.set_concurrency(worker.row, None, max_concurrency=6)
    report = check(concurrency=[], max_first_token=60)["report"]
    assert [(each["tool_choice"], each["share"]) for each in report["calls"]] == [("required", 1), ("auto", 1)]
    assert [level["concurrency"] for level in report["levels"]] == [1, 2, 4, 6] and worker.most_running == 6
    assert report["faults"] == [] and report["recommended"]["acceptance_length"] == 3
    for level in report["levels"]:
        assert level["cost_per_million"] == pytest.approx(1000 / level["all_tokens_per_second"], rel=0.01)
    assert len({body["cache_salt"] for _, body in worker.requests}) == len(worker.requests)
    assert "It passed" in text(staff.browser.get(f"/console/fleet/pools/{worker.row.pool_id}/check/"), "check")


@pytest.mark.parametrize(
    ("calls", "cause"),
    [
        ([], "It made no call."),
        ([GOOD, ("get_time", "{}")], "It called a tool that does not exist."),
        ([("get_weather", '{"city": "Lisbon", "unit": "kelvin"}')], "Its arguments do not fit the schema."),
        ([("get_weather", '{"city": "Lisbon" "unit"}')], "Its arguments are not JSON."),
    ],
)
def test_a_parser_that_spoils_calls_fails_it(check, worker, calls, cause):  # noqa: F811
    worker.script.reply = lambda body: {"calls": calls if body.get("tool_choice") == "auto" else [GOOD]}
    report = check(max_first_token=60)["report"]
    assert [each["faults"] for each in report["calls"]] == [{}, {cause: 2}]
    assert report["faults"] == ["With tool_choice auto, 0 of 2 calls were valid."]


def test_a_worker_that_fails_is_absent_or_is_asked_wrongly_is_named(check, worker):  # noqa: F811
    worker.script.refusal = (500, {"error": {"message": "Out of memory"}})
    assert "8 requests failed" in check(tool_calls=0)["report"]["faults"][0]
    assert (check(concurrency=[0])["param"], check(rounds="many")["param"]) == ("concurrency[0]", "rounds")
    controls.drain(worker.row, None)
    assert "no worker that is ready" in check()["message"]
    worker.close()
    assert check(worker=worker.url)["failure"].startswith("Cannot connect")


@pytest.mark.parametrize(
    ("totals", "too_slow_from", "expected"),
    [([100, 190, 300, 310], 99, 4), ([100, 190, 300, 600], 8, 4), ([100, 105, 200, 90], 99, 4), ([100], 1, None)],
)
def test_the_capacity_is_the_last_level_that_gains_and_is_fast_enough(totals, too_slow_from, expected):
    unread = dict.fromkeys(Level.__struct_fields__, 0)
    levels = [
        Level(
            **unread
            | {"concurrency": 2**n, "all_tokens_per_second": total, "objection": "Slow" * (2**n >= too_slow_from)}
        )
        for n, total in enumerate(totals)
    ]
    assert getattr(recommend(levels), "concurrency", None) == expected


def test_the_route_describes_every_option_of_a_check():
    assert tuple(CheckPlan().fields) == CheckOptions.__struct_fields__
