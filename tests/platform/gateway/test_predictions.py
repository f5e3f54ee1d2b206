"""`prediction`, and the counts of each proposer."""

import json
from collections import Counter

import pytest

from draftline.fleet.models import Worker
from draftline.fleet.traits import USUAL_PARAMETERS
from draftline.gateway.generation.parameters import MAX_PREDICTION_CHARACTERS
from tests.support.calls import HELLO, answer
from tests.support.scraping import METRICS_TOKEN, scrape
from tests.support.scripted_answers import event, usage
from tests.web.reading import text


def predicting(content):
    return {"type": "content", "content": content}


def part(steps, drafted, accepted):
    return {"steps": steps, "drafted": drafted, "accepted": accepted}


PARTS = {"copy": part(1, 8, 2), "prediction": part(3, 20, 6)}  # of the scripted worker's 4 steps, 28 and 8
TOO_LONG = predicting("x" * (MAX_PREDICTION_CHARACTERS + 1))


@pytest.fixture
def predictor(worker):
    Worker.objects.update(honours=[*USUAL_PARAMETERS, "speculation", "prediction"], drafts=False)
    worker.script.figures = {"proposers": PARTS}
    return worker


@pytest.mark.postgres
def test_the_sdk_reads_a_predictions_tokens_and_it_costs_nothing(api, owner, predictor):
    prediction = predicting([{"type": "text", "text": "word "}, {"type": "text", "text": "work " * 500}])
    asked = {"model": "tiny", "messages": HELLO, "prediction": prediction}
    chat = api.sdk().chat.completions
    whole, (*_, last) = chat.create(**asked), chat.create(**asked, stream=True)
    assert predictor.requests[0][1]["prediction"] == predicting("word " + "work " * 500)
    predictor.script.figures = {}
    plain = chat.create(model="tiny", messages=HELLO).usage
    assert plain.completion_tokens_details.accepted_prediction_tokens is None
    for each in (whole.usage, last.usage):
        details = each.completion_tokens_details
        assert (details.accepted_prediction_tokens, details.rejected_prediction_tokens) == (6, 14)
        assert (each.total_tokens, each.cost, each.speculation["proposers"]) == (22, plain.cost, PARTS)
    receipt = api.get("/v1/generation", id=whole.id)
    assert (receipt["speculation"]["proposers"], receipt["drafter"]) == (PARTS, None)
    page = text(owner.browser.get(f"/requests/{whole.id}/"))
    assert "From prediction 6 of 20" in page and "Drafter None" in page


def test_the_metrics_keep_copies_apart_from_the_drafters_drafts(api, predictor, settings):
    settings.METRICS_TOKEN = METRICS_TOKEN

    def accepted():
        figure, proposers = scrape(api.url), ("copy", "prediction", "drafter")
        return Counter({it: figure("draftline_speculation_accepted_tokens_total", proposer=it) for it in proposers})

    before, chat = accepted(), api.sdk().chat.completions
    chat.create(model="tiny", messages=HELLO, prediction=predicting("word"))
    assert accepted() - before == {"copy": 2, "prediction": 6}
    predictor.script.figures = {}
    chat.create(model="tiny", messages=HELLO)
    assert accepted() - before == {"copy": 2, "prediction": 6, "drafter": 8}


def test_every_format_takes_one_and_says_who_wrote_what(api, predictor):
    bodies = {"completions": {"prompt": "Hi"}, "responses": {"input": "Hi"}}
    for path, body in (bodies | {"messages": {"messages": HELLO, "max_tokens": 50}}).items():
        sent = json.dumps({"model": "tiny", "prediction": predicting("word"), **body})
        assert api.post(sent, f"/v1/{path}").json()["usage"]["speculation"]["proposers"] == PARTS
        assert predictor.requests[-1][1]["prediction"] == predicting("word")


def test_a_model_that_does_not_list_it_answers_without_it(api, worker):
    details = answer(api.chat(prediction=TOO_LONG)).usage["completion_tokens_details"]
    assert (details["accepted_prediction_tokens"], details["rejected_prediction_tokens"]) == (0, 0)
    assert "prediction" not in worker.requests[0][1]


def test_a_worker_is_sent_no_more_than_it_could_use(api, predictor):
    assert api.chat(prediction=predicting("x" * MAX_PREDICTION_CHARACTERS)).json()["usage"]["prompt_tokens"] == 10
    assert len(predictor.requests[0][1]["prediction"]["content"]) == 8 * api.get("/v1/models")[0]["context_length"]
    for fields in ({"prediction": predicting("")}, {"prediction": predicting("x"), "speculation": {"mode": "off"}}):
        assert answer(api.chat(**fields)).text and "prediction" not in predictor.requests[-1][1]


def test_a_bad_prediction_is_refused_by_name(api, predictor):
    for prediction, param in (
        ("word", "prediction"),
        ({"type": "file", "content": "word"}, "prediction.type"),
        ({"type": "content"}, "prediction.content"),
        (predicting([]), "prediction.content"),
        (predicting([{"type": "image_url", "text": ""}]), "prediction.content[0].type"),
        (TOO_LONG, "prediction.content"),
    ):
        refused = answer(api.chat(prediction=prediction))
        assert (refused.status, refused.error["param"]) == (400, param)
    assert "at most 500,000" in refused.error["message"] and not predictor.requests


def test_impossible_parts_are_dropped_and_the_totals_kept(api, predictor):
    for proposers in (
        None,
        [1],
        {"copy": 7},
        {"copy": part(4, 28, 9)},
        {"copy": part(4, 27, 8)},
        {"copy": part(5, 28, 8)},
        {"copy": part(0, 28, 8)},
        {"copy": part(1, 2, 8), "drafter": part(3, 26, 0)},
        {"copy": part(1, 8, 10), "drafter": part(3, 20, -2)},
        {"oracle": part(4, 28, 8)},
        PARTS,  # with no prediction in the request
    ):
        predictor.script.figures = {"proposers": proposers}
        speculation = answer(api.chat()).usage["speculation"]
        assert "proposers" not in speculation and speculation["accepted"] == 8, proposers
    predictor.script.figures = {"num_draft_tokens": 0, "proposers": {}}
    speculation = answer(api.chat()).usage["speculation"]
    assert (speculation["mode"], speculation["accepted"], speculation["proposers"]) == ("off", 0, {})


def test_drafts_past_a_stop_string_come_off_the_proposer_that_wrote_them(api, predictor):
    def chunk(content, tokens, **parts):
        steps, drafted, accepted = (sum(each[name] for each in parts.values()) for name in part(0, 0, 0))
        figures = {"num_spec_steps": steps, "num_draft_tokens": drafted, "num_accepted_draft_tokens": accepted}
        metrics = {"speculative_decoding": figures | {"proposers": parts}}
        return event(choices=[{"delta": {"content": content}}], usage=usage(10, tokens), metrics=metrics)

    copied = part(2, 62, 62)
    predictor.script.pause_after = -1
    predictor.script.then = chunk("a " * 64, 64, copy=copied) + chunk(
        "b " * 7 + "! " + "c " * 24, 96, copy=copied, prediction=part(1, 31, 31)
    )
    used = answer(api.chat(prediction=predicting("b"), stop=["! ", *"vwxy"])).usage
    assert used["completion_tokens"] == 72
    assert used["speculation"]["proposers"] == {"copy": copied, "prediction": part(1, 31, 7)}


def test_long_steps_stay_within_the_hold_as_it_grows(api, worker):
    worker.script.tokens, worker.script.tokens_a_chunk = 640, 32
    worker.script.figures = {"num_draft_tokens": 620}
    whole = answer(api.chat(stream=True))
    assert (whole.text, whole.usage["speculation"]["acceptance_length"]) == ("word " * 640, 32)
