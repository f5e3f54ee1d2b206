import json
import sys
from itertools import count

import numpy as np
import pytest

from draftline.cli.main import main
from draftline_inference.engine.model import load_model
from draftline_inference.verify import greedy, repeats
from draftline_inference.verify.reference import Recovered, Reference
from tests.benchmarks.verify_proxy import Refusal, hiding, proxy, unchanged, without
from tests.inference import tiny
from tests.inference.serving import serving
from tests.support.waiting import free_port


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tiny.write_target(tmp_path_factory.mktemp("verified"), ends=True, initializer_range=0.35)


@pytest.fixture(scope="module")
def vocabulary(folder):
    return Reference(str(folder), "cpu").vocabulary


@pytest.fixture(scope="module")
def host(folder, random_drafter):
    with serving(load_model(str(folder), str(random_drafter), "cpu")) as client:
        yield client


@pytest.fixture
def command(folder, monkeypatch, capsys):
    def run(url, *options):
        usual = {"--url": url, "--model": "tiny", "--reference": folder, "--tokens": 200, "--concurrency": 1}
        arguments = [word for pair in usual.items() if pair[0] not in options for word in pair]
        monkeypatch.setattr(sys, "argv", ["draftline", "verify", *map(str, [*arguments, *options])])
        capsys.readouterr()
        with pytest.raises(SystemExit) as exited:
            main()
        return exited.value.code or 0, *capsys.readouterr()

    monkeypatch.setattr(greedy, "ANSWER_TOKENS", 12)
    monkeypatch.setattr(repeats, "ANSWER_TOKENS", 6)
    monkeypatch.setenv("DRAFTLINE_API_KEY", "secret")
    return run


@pytest.fixture
def through(host, command):
    def run(*options, request=unchanged, **hooks):
        seeds = count()  # one for each request, so that these tests raise no false alarms of their own
        quick = {"speculation": {"mode": "off"}}  # the random drafter only slows long answers

        def seeded(body):
            return (quick if body["max_tokens"] > 12 else {}) | request({"seed": next(seeds)} | body)

        with proxy(host.url, seeded, **hooks) as url:
            return command(url, *options)

    return run


@pytest.fixture
def check(through):
    def run(*options, **hooks):
        status, out, error = through("--json", *options, **hooks)
        assert out, error
        report = json.loads(out)
        assert status == {"passed": 0, "failed": 1}[report["verdict"]]
        return report

    return run


@pytest.fixture(scope="module")
def in_whole_characters(vocabulary):
    """Half of the tiny model's tokens are parts of characters, which only a chat's logprobs can name."""
    parts = {str(token): -100 for token in np.flatnonzero(~vocabulary.scored) if token != tiny.END}
    return lambda body: body | {"logit_bias": parts}


def refusing(status, *names):
    def request(body):
        if not names or any(name in body for name in names):
            raise Refusal(status, "Not for the key\nsecret")
        return body

    return request


def with_another_template(body):
    return body | {"messages": body["messages"][1:]} if "messages" in body else body


def one_line(result):
    status, out, error = result
    assert (status, out, len(error.splitlines())) == (2, "", 1)
    assert "secret" not in error
    return error


def test_an_honest_host_passes_and_the_cost_is_what_it_charged(check):
    usages = []

    def charging(reply):
        usages.append(reply["usage"])
        return reply | {"usage": reply["usage"] | {"cost": 0.25}}

    report = check(reply=charging)
    assert (report["verdict"], report["tokens"], report["caveats"]) == ("passed", 200, [])
    assert [(each["pairs"], each["identical"]) for each in report["repeats"]] == [(2, 2), (2, 2)]
    assert report["cost"] == {
        "requests": len(usages),
        "prompt_tokens": sum(each["prompt_tokens"] for each in usages),
        "completion_tokens": sum(each["completion_tokens"] for each in usages),
        "usd": 0.25 * len(usages),
        "usd_from": "usage",
    }


def test_the_plain_report_has_verdict_evidence_reach_and_cost(through):
    prices = {"pricing": {"prompt": "0", "completion": "0.001"}}
    status, out, _ = through(request=hiding(top_p=0.6), listing=lambda entry: entry | prices)
    assert (status, out.partition(",")[0]) == (1, "FAILED: too few unlikely tokens")
    output_tokens = int(out.partition(" output tokens")[0].split()[-1].replace(",", ""))
    for part in "share in the last 5%", "a top-p of 0.", f"${output_tokens / 1000:.6f}, at its listed prices":
        assert part in out


@pytest.mark.parametrize("setting", [{"temperature": 0.5}, {"temperature": 2}])
def test_a_hidden_setting_fails(check, setting):
    assert not all(each["passed"] for each in check(request=hiding(**setting))["evidence"])


def test_relaxed_mode_fails_on_its_greedy_text_and_not_on_its_repeats(check):
    report = check("--extra", '{"speculation": {"mode": "relaxed", "top_k": 100}}')
    assert (report["verdict"], report["greedy"]["passed"]) == ("failed", False)
    assert [each["identical"] for each in report["repeats"]] == [2, 2]


def test_greedy_text_that_strays_fails_a_host_whose_sample_is_sound(through):
    status, out, _ = through(request=lambda body: body if body["temperature"] else body | {"temperature": 2, "seed": 1})
    assert (status, out.partition(",")[0]) == (1, "FAILED: greedy text strays from the reference")


def test_a_hosts_defaults_are_overridden(check):
    defaults = {"temperature": 0.5, "top_p": 0.5, "top_k": 3, "min_p": 0.3, "repetition_penalty": 2}
    assert check(request=lambda body: defaults | body)["verdict"] == "passed"


def test_answers_that_end_early_with_a_hidden_end_of_text_bias_nothing(check):
    def hide_end(reply):
        if (choice := reply["choices"][0])["logprobs"] and choice["finish_reason"] == "stop":
            choice["logprobs"]["content"].pop()
        return reply

    report = check(request=hiding(logit_bias={str(tiny.END): 3}), reply=hide_end)
    assert (report["verdict"], report["tokens"], report["retokenized_answers"]) == ("passed", 200, 0)
    assert report["answers"] > 8


@pytest.mark.parametrize(
    ("promise", "verdict"),
    [({"reproducible": True}, "failed"), ({"supported_parameters": ["reproducible"]}, "failed"), ({}, "passed")],
)
def test_text_that_depends_on_the_drafter_fails_only_where_the_host_promised_otherwise(check, promise, verdict):
    report = check(
        request=lambda body: body | {"seed": 0} if "speculation" in body else body,
        listing=lambda entry: {"id": entry["id"]} | promise,
    )
    assert (report["verdict"], [each["identical"] for each in report["repeats"]]) == (verdict, [2, 0])


def test_a_strict_host_without_logprobs_is_tested_with_caveats(check, in_whole_characters):
    strict = refusing(400, "top_k", "logprobs", "speculation")
    report = check(request=lambda body: in_whole_characters(strict(body)), reply=without("usage"))
    assert (report["verdict"], report["retokenized_answers"]) == ("passed", report["answers"])
    assert ([each["pairs"] for each in report["repeats"]], report["cost"]["usd"]) == ([0, 0], None)
    for caveat, part in zip(report["caveats"], ["tokenized again", "count prompt tokens", "top_k"], strict=True):
        assert part in caveat


def test_another_chat_template_is_avoided_through_completions(check, in_whole_characters):
    report = check(request=lambda body: in_whole_characters(with_another_template(body)))
    assert (report["verdict"], report["route"], report["retokenized_answers"]) == ("passed", "completions", 0)


def test_another_chat_template_with_no_way_round_is_no_verdict(through):
    chat_only = refusing(404, "prompt")
    assert "template" in one_line(through(request=lambda body: with_another_template(chat_only(body))))


@pytest.mark.parametrize(("status", "remedy"), [(400, "--extra"), (402, "credit"), (429, "Wait"), (503, "later")])
def test_a_refusal_is_one_line_without_the_key(through, status, remedy):
    assert remedy in one_line(through(request=refusing(status)))


def test_a_model_that_generates_nothing_is_no_verdict(through):
    status, _, error = through(listing=lambda entry: entry | {"kind": "embedding"})
    assert status == 2 and "Give --model one that generates text" in error


def test_a_host_with_useless_answers_cannot_run_up_a_bill(through):
    assert "only 0 tokens" in one_line(through(reply=lambda _: {"choices": [{"message": {"content": None}}]}))
    assert "OpenAI's format" in one_line(through(reply=lambda _: {"choices": []}))


@pytest.mark.parametrize(
    ("options", "part"),
    [
        (["--key", "wrong-secret"], "401"),
        (["--key", "secret\n2"], "Copy it again"),
        (["--model", "other"], "404"),
        (["--reference", "/no/such/folder"], "not a folder"),
        (["--url", "127.0.0.1/v1"], "must look like"),
        (["--url", "http://me:secret@127.0.0.1/v1"], "must look like"),
        (["--extra", "[]"], "JSON object"),
        (["--extra", '{"n": 2}'], "`n`"),
        (["--extra", '{"seed": 2}'], "`seed`"),
    ],
)
def test_a_mistake_is_one_line(host, command, options, part):
    assert part in one_line(command(f"{host.url}/v1", *options))


def test_an_unreachable_host_is_one_line(command):
    assert "Cannot reach" in one_line(command(f"http://127.0.0.1:{free_port()}/v1"))


def test_tokens_are_recovered_as_far_as_they_can_be_named(vocabulary):
    a, first_half, second_half = vocabulary.recover("aé", None).tokens
    assert vocabulary.scored[[a, first_half, tiny.END, tiny.MASK]].tolist() == [True, False, False, False]
    assert vocabulary.recover("aé", [b"a", b"\xc3", b"\xa9"]) == Recovered([a, first_half, second_half])
    for unnamed in "\N{REPLACEMENT CHARACTER}".encode(), b"", rb"bytes:\xc3":
        assert vocabulary.recover("aéa", [b"a", unnamed, unnamed, b"a"]) == Recovered([a])
    assert vocabulary.recover("a", [b"a", b"<|other_end|>"]) == Recovered([a])
    assert vocabulary.recover("abc", [b"a", b"bc"]) == Recovered([a], is_foreign=True)
    assert vocabulary.recover("aaa", [b"a"]) == Recovered([a, a, a], is_retokenized=True)
