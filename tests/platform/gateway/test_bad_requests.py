import http.client
import json
from contextlib import closing

import pytest
import requests
from django.utils import timezone

from draftline.accounts.models import ApiKey
from draftline.catalogue import offers
from draftline.keys import api_keys, key_limits
from draftline.usage.models import Receipt
from tests.support.calls import HELLO, Api, answer


def body(**fields):
    return json.dumps({"model": "tiny", "messages": HELLO, **fields}).encode()


IMAGE = [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": "data:,"}}]}]
REFUSED = [
    (b'{"model": "tiny", ', 400, "invalid_request", None),
    (b"", 400, "invalid_request", None),
    (b"[]", 400, "invalid_request", None),
    (body().replace(b"hello", b"\xff\xfe"), 400, "invalid_request", "messages[0].content"),
    (body().replace(b"hello", rb"\ud800"), 400, "invalid_request", "messages[0].content"),
    (body(temperature=float("nan")), 400, "invalid_request", "temperature"),
    (body(extra="X").replace(b'"X"', b"[" * 100_000 + b"]" * 100_000), 400, "invalid_request", "extra"),
    (b'{"model": "tiny"}', 400, "invalid_request", "messages"),
    (body(messages=[]), 400, "invalid_request", "messages"),
    (body(messages=[{"content": "x"}]), 400, "invalid_request", "messages[0].role"),
    (body(messages=[{"role": "user"}]), 400, "invalid_request", "messages[0].content"),
    (body(temperature=3), 400, "invalid_request", "temperature"),
    (body(max_tokens=1.5), 400, "invalid_request", "max_tokens"),
    (body(max_tokens=0), 400, "invalid_request", "max_tokens"),
    (body(stream="yes"), 400, "invalid_request", "stream"),
    (body(guided_json={"type": "object"}), 400, "unsupported_parameter", "guided_json"),
    (body(ignore_eos=True), 400, "unsupported_parameter", "ignore_eos"),
    (body(n=129), 400, "invalid_request", "n"),
    (body(tools=[{"type": "function"}]), 400, "invalid_request", "tools[0].function"),
    (body(speculation={"mode": "relaxed"}), 400, "invalid_request", "speculation.top_k"),
    (body(speculation={"mode": "relaxed", "top_k": 3}), 400, "unsupported_parameter", "speculation.mode"),
    (body(messages=IMAGE), 400, "unsupported_parameter", "messages[0].content[0]"),
    (body(model="gpt-4"), 404, "model_not_found", "model"),
    (body(model="ti\0ny"), 404, "model_not_found", "model"),
    (body(padding="x" * (16 << 20)), 413, "request_too_large", None),
    (iter([b" " * (1 << 20)] * 17), 413, "request_too_large", None),
]


def test_a_bad_request_gets_its_error_costs_nothing_and_reaches_no_worker(api, worker):
    got = [answer(api.post(data)) for data, *_ in REFUSED]
    assert [(each.status, each.error["code"], each.error["param"]) for each in got] == [row[1:] for row in REFUSED]
    assert (api.balance(), worker.requests) == (1, [])


def test_what_ordinary_clients_send_is_accepted(api):
    nulls = dict.fromkeys(["stop", "n", "seed", "tools", "stream", "top_p", "max_tokens", "stream_options"])
    responses = [
        api.post(body(**nulls)),
        api.post(body(n=1, tools=[], frequency_penalty=0.0, logprobs=False, unheard_of={"a": 1})),
        api.post(body(max_tokens=50.0, n=1.0)),
        api.post(b"\xef\xbb\xbf" + body()),
        api.post(body(), "/v1/chat/completions/?api-version=1"),
        api.post(body(), authorization=f"bearer  {api.secret}"),
        api.post(body(), authorization=None, **{"x-api-key": api.secret}),
    ]
    assert [response.status_code for response in responses] == [200] * len(responses)


@pytest.mark.parametrize("secret", ["dl-wrong", "", "clé"])
def test_a_wrong_key_is_a_401(gateway, secret):
    result = answer(Api(gateway.url, secret).chat())
    assert (result.status, result.error["code"]) == (401, "invalid_api_key")


def test_revoking_a_key_acts_at_once_though_the_gateway_remembers_it(api, owner, monkeypatch):
    monkeypatch.setattr("draftline.gateway.lookups.FRESH_SECONDS", 3600)
    assert answer(api.chat()).status == 200
    api_keys.revoke(owner.key, owner.user)
    assert answer(api.chat()).error["code"] == "invalid_api_key"


@pytest.mark.parametrize("max_tokens", [None, 10])
@pytest.mark.parametrize("context", [8192, 100], ids=["the worker's limit", "the model's lower limit"])
def test_a_prompt_past_the_context_is_a_400_and_free(api, stream, context, max_tokens):
    offers.offer_model("tiny", "main", None, input_price_nanos=10**9, output_price_nanos=10**9, context_length=context)
    result = answer(
        api.chat(messages=[{"role": "user", "content": "a " * context}], stream=stream, max_tokens=max_tokens)
    )
    assert (result.status, result.error["code"]) == (400, "context_length_exceeded")
    assert f"maximum context length is {context} tokens" in result.error["message"]
    assert api.balance() == 1
    assert (Receipt.objects.get().outcome, Receipt.objects.get().written_off_nanos) == ("refused", 0)


def test_a_wrong_method_or_base_url_gets_json_that_says_so(api):
    assert requests.get(f"{api.url}/v1/chat/completions").json()["error"]["code"] == "method_not_allowed"
    for path in ("/v1/v1/chat/completions", "/chat/completions"):
        assert f"The base URL is {api.url}/v1." in api.post(body(), path).json()["error"]["message"]


def test_a_chunked_body_reaches_the_rest_routes(api):
    assert api.post(iter([b'{"code": ', b'"NOPE"}']), "/v1/credits/redeem").json()["error"]["code"] == "promo_not_found"


@pytest.mark.parametrize("path", ["/v1/chat/completions", "/v1/credits/redeem"])
def test_a_body_that_stops_short_is_a_408(api, monkeypatch, path):
    monkeypatch.setattr("draftline.gateway.uploads.GRACE_SECONDS", 0.2)
    with closing(http.client.HTTPConnection(api.url.removeprefix("http://"))) as connection:
        connection.request("POST", path, b"{", {**api.headers, "content-length": "99"})
        assert json.load(connection.getresponse())["error"]["code"] == "request_timeout"


def test_a_prompt_too_long_to_count_is_a_400_even_on_a_small_wallet(penniless, owner, worker):
    owner.give("0.0005")
    result = answer(penniless.chat(messages=[{"role": "user", "content": "a " * 20_000}]))
    assert result.error["code"] == "context_length_exceeded"


def test_an_expired_key_is_a_401_at_once(api, monkeypatch):
    monkeypatch.setattr("draftline.gateway.lookups.FRESH_SECONDS", 3600)
    assert api.chat().ok
    ApiKey.objects.update(expires_at=timezone.now())
    assert (api.chat().status_code, api.get("/v1/credits")) == (401, None)


def test_a_key_sees_and_uses_only_its_allowed_models(api):
    offers.offer_model("other", "main", None, input_price_nanos=1, output_price_nanos=1, context_length=99)
    key_limits.change(ApiKey.objects.get(), None, allowed_models=["Other"])
    assert (answer(api.chat()).error["code"], api.chat(model="other").status_code) == ("permission_denied", 200)
    assert [model["id"] for model in api.get("/v1/models")] == ["other"]
