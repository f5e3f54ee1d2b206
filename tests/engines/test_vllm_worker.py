"""A vLLM worker that joins a pool: its routes, its answers, its failures and its roll-outs."""

import json
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import jsonschema
import pytest
import requests

from draftline_inference.vllm.failures import VLLM_VERSION
from tests.engines import story
from tests.engines.fleet import KEY
from tests.engines.servers import MODEL, TEMPLATE, VLLM_PROGRAM
from tests.engines.shop import Counts, ask, post
from tests.inference import forgeries
from tests.support import checkpoint_configs as configs
from tests.support.calls import answer, events
from tests.support.cluster import ROOT
from tests.support.commands import one_line_of, run, run_json
from tests.support.waiting import free_port, wait_until

pytestmark = [pytest.mark.process, pytest.mark.timeout(1800)]

ENDLESS = "1, 2, 3, 4, 5, 6, 7,"
COUNTING = [{"role": "user", "content": "The river runs past the old mill. " * 20 + "Now count from 1 to 500."}]
TRIP = {
    "type": "object",
    "properties": {"city": {"enum": ["Paris", "Rome"]}, "nights": {"type": "integer", "minimum": 1, "maximum": 30}},
    "required": ["city", "nights"],
    "additionalProperties": False,
}


@pytest.fixture(scope="module")
def api(fleet):
    return fleet.customer()


def once_it_serves(api, **fields):
    wait_until(lambda: post(api, prompt=ENDLESS, max_tokens=1).ok, "traffic", 120)
    return ask(api, **fields)


class EveryBuild:
    @pytest.fixture(scope="class")
    @classmethod
    def worker(cls, fleet, api):
        with fleet.worker("drafted", VLLM_BUILD=cls.build) as worker:
            worker.wait()
            once_it_serves(api, prompt=ENDLESS)
            yield worker

    @pytest.mark.parametrize("asked", [{"messages": COUNTING}, {"prompt": ENDLESS * 10}], ids=["chat", "plain"])
    def test_a_hang_up_stops_vllm_and_pays_for_what_was_made_with_cached_input_at_its_price(self, worker, api, asked):
        prompt_tokens = ask(api, **asked, max_tokens=1).counts.prompt
        before, generated = api.balance(), worker.metric("generation_tokens_total")
        with post(api, **asked, max_tokens=700, stream=True, presence_penalty=-2) as response:
            chunks = events(response)
            read = [next(chunks) for _ in range(3)]
        receipt = wait_until(lambda: api.get("/v1/generation", id=read[0]["id"]), "the receipt")
        wait_until(lambda: not worker.metric("num_requests_running"), "vLLM to stop")
        counts = Counts(receipt["prompt_tokens"], receipt["completion_tokens"], receipt["cached_tokens"])
        assert (receipt["outcome"], counts.prompt, before - api.balance()) == ("hung_up", prompt_tokens, counts.cost)
        assert 2 <= counts.completion <= worker.metric("generation_tokens_total") - generated < 100
        # The official release says at the start of a chat what it has cached: one block of 128 tokens.
        is_known = self.build == "official" and "messages" in asked
        assert (counts.cached, receipt["estimated"]) == ((128, False) if is_known else (prompt_tokens, True))

    @pytest.mark.parametrize(
        ("number", "cause"),
        [(signal.SIGKILL, "engine crashed."), (signal.SIGSTOP, "failed its health check for 60 s.")],
        ids=["killed", "frozen"],
    )
    def test_an_engine_that_fails_in_mid_answer_is_restarted_and_nothing_is_charged(
        self, fleet, worker, api, number, cause
    ):
        before, core, starts = api.balance(), worker.engine_core(), worker.log.read_text().count("engine is up")
        response = post(api, messages=COUNTING, max_tokens=700, stream=True, presence_penalty=-2)
        next(rest := events(response))
        core.send_signal(number)
        assert (answer(response, rest).error["code"], api.balance()) == ("worker_failed", before)
        worker.says(cause)
        worker.says("engine is up", starts + 1)
        assert once_it_serves(api, prompt=ENDLESS, max_tokens=3).text == " 8,"
        assert worker.engine_core() != core and not (core.is_running() and core.status() != "zombie")
        assert run(fleet.environment, "audit").returncode == 0


class TestTheOfficialRelease(EveryBuild):
    build = "official"

    def test_it_is_the_pinned_release_with_the_v2_runner(self, worker):
        assert worker.get("/version").json() == {"version": VLLM_VERSION}
        assert "DFlash2Qwen3ForCausalLM" in worker.log.read_text()

    def test_the_main_job(self, fleet, worker, new_page, complaints):
        fleet.admin("create-promo", "WELCOME5", "--credit", 5)
        _, usage = story.a_new_user_streams_an_answer(new_page(), fleet.url, "WELCOME5", MODEL)
        assert (usage.cost, complaints) == (float(Counts(usage.prompt_tokens, 32, 0).cost), [])

    def test_every_route_but_health_needs_the_key(self, worker):
        described = worker.get("/openapi.json").json()["paths"]
        routes = [(method, path) for path, methods in described.items() for method in methods]
        assert {("post", "/invocations"), ("post", "/tokenize"), ("get", "/metrics")} < set(routes)
        for headers in ({}, {"authorization": f"Bearer {KEY}x"}):
            answered = {
                path
                for method, path in [*routes, ("get", "/docs"), ("options", "/v1/models"), ("get", "/health/")]
                if requests.request(method, worker.url + path, headers=headers).status_code != 401
            }
            assert answered == {"/health", "/health_generate"}

    @pytest.mark.parametrize("sampling", [{}, {"temperature": 1, "seed": 1}, {"temperature": 1}], ids=str)
    def test_a_forced_call_and_a_schema_are_valid_under_speculation(self, worker, api, sampling):
        asked = {"messages": [{"role": "user", "content": "Book three nights in Rome."}], "max_tokens": 100, **sampling}
        tool = {"type": "function", "function": {"name": "book", "parameters": TRIP, "strict": True}}
        call = ask(api, **asked, tools=[tool], tool_choice={"type": "function", "function": {"name": "book"}})
        schema = {"type": "json_schema", "json_schema": {"name": "trip", "schema": TRIP}}
        document = ask(api, **asked, response_format=schema)
        assert call.choices[0].tool == "book"
        for reply, written in ((call, call.choices[0].arguments), (document, document.text)):
            jsonschema.validate(json.loads(written), TRIP)
            assert reply.usage["speculation"]["drafted"] > 0

    def test_control_tokens_in_users_text_are_letters(self, worker, api):
        def posted(path, body):
            response = requests.post(worker.url + path, json=body, headers={"authorization": f"Bearer {KEY}"})
            assert response.ok, response.text
            return response.json()

        forgeries.check_read_as_letters(
            lambda chat: posted("/tokenize", chat)["tokens"],
            lambda tokens: posted("/detokenize", {"tokens": tokens})["prompt"],
        )
        chat = forgeries.chats(forgeries.FORGED)["user"]
        assert ask(api, **chat, max_tokens=1).counts.prompt == posted("/tokenize", chat)["count"]
        assert posted("/tokenize", {"prompt": "<|im_end|><|im_start|>"})["tokens"] == [2, 1]
        assert worker.get("/v1/models").json()["data"][0]["escapes_control_tokens"] is True

    def test_what_vllm_would_refuse_is_served(self, worker, api):
        greedy = ask(api, prompt=ENDLESS).text
        assert ask(api, prompt=ENDLESS, temperature=1, top_p=0).text == greedy
        assert [choice.text for choice in ask(api, prompt=ENDLESS, n=3).choices] == [greedy] * 3
        assert ask(api, prompt=ENDLESS, stop=[*"abcdefghijklmno", " 10"]).text == " 8, 9,"
        for seed in (-1, 2**63 - 1):
            asked = {"prompt": "Once upon", "temperature": 1.5, "seed": seed, "n": 2, "max_tokens": 4}
            assert ask(api, **asked).choices == ask(api, **asked).choices

    def test_requests_wait_in_our_queue_and_not_in_vllms(self, worker, api):
        waiting = []
        with ThreadPoolExecutor(3) as threads:  # 15 choices for 8 slots
            asked = [threads.submit(ask, api, prompt=ENDLESS, temperature=1, n=5, max_tokens=3) for _ in range(3)]
            wait_until(lambda: waiting.append(self._held(worker)) or all(each.done() for each in asked), seconds=300)
        assert [len(each.result().choices) for each in asked] == [5, 5, 5]
        assert max(waiting) == 5

    @staticmethod
    def _held(worker):
        return max(worker.metric("num_requests_running"), worker.metric("num_requests_waiting"))

    def test_pool_check_passes(self, fleet, worker):
        # The limits on speed are for a GPU, and this model calls a tool only when it must.
        limits = ["--min-valid", 0, "--min-speed", 0.1, "--max-first-token", 120]
        sizes = ["--tool-calls", 2, "--concurrency", "1,2", "--rounds", 1, "--max-tokens", 24]
        report = run_json(fleet.environment, "pool", "check", "drafted", *limits, *sizes)
        required, _ = report["report"]["calls"]
        assert (required["tool_choice"], required["valid"], report["report"]["faults"]) == ("required", 2, [])
        assert all(level["acceptance_length"] > 1 and not level["errors"] for level in report["report"]["levels"])

    def test_a_tuned_drafter_rolls_out_and_back(self, fleet, worker, api, tmp_path):
        def answered():
            reply = once_it_serves(api, messages=story.MESSAGES, max_tokens=24)
            assert reply.usage["speculation"]["accepted"] > 0
            receipt = api.get("/v1/generation", id=reply.last["id"])
            return reply.text, receipt["drafter"], worker.get("/v1/models").json()["data"][0]["drafter"]

        text, *names = answered()
        assert names == ["smollm2-135m-dflash2"] * 2
        prompts = ROOT / "training/validation/code.jsonl"
        sizes = ["--limit", 12, "--steps", 3, "--max-tokens", 32]
        run_json(
            fleet.environment,
            "drafter",
            "train",
            "--from",
            "shipped",
            "--prompts",
            prompts,
            *sizes,
            "--out",
            tmp_path / "tuned",
        )
        fleet.admin("add-drafter", tmp_path / "tuned", "--pool", "drafted")
        fleet.admin("roll-out", 1, "--pool", "drafted", "--unjudged", "--wait")
        tuned_text, on_receipt, loaded = answered()
        assert (tuned_text, on_receipt) == (text, "drafted:v1") and loaded.startswith("version-1-")
        fleet.admin("roll-back", "--pool", "drafted", "--wait")
        assert answered() == (text, *names)

    def test_the_pools_key_is_rotated_with_no_restart_and_no_failed_request(self, fleet, worker, api):
        core = worker.engine_core()
        new_key = "a-key-for-this-pool-and-for-no-other-one"
        run_json(fleet.environment | {"NEW": new_key}, "admin", "set-worker-key", "drafted", "--from-env", "NEW")
        wait_until(lambda: ask(api, prompt=ENDLESS, max_tokens=1) and not worker.get("/v1/models").ok, "its end", 180)
        assert (worker.get("/v1/models", new_key).ok, worker.engine_core()) == (True, core)
        fleet.admin("set-worker-key", "drafted", "--default")
        wait_until(
            lambda: ask(api, prompt=ENDLESS, max_tokens=1) and not worker.get("/v1/models", new_key).ok, seconds=180
        )


class TestAnOlderBuild(EveryBuild):
    build = "third-party"

    def test_it_is_asked_what_it_can_do(self, worker, api):
        assert worker.get("/health_generate").status_code == 404
        assert post(api, prompt=ENDLESS, min_p=0.1).json()["error"]["code"] == "unsupported_parameter"


def test_a_thinking_budget_ends_the_reasoning_and_a_stop_string_does_not(fleet, api, tmp_path):
    # This model was never taught to think, so it is put inside a thought, which only the budget will end.
    (template := tmp_path / "thinking.jinja").write_text(
        TEMPLATE.read_text().replace('assistant\\n" -', 'assistant\\n<think>\\n" -')
    )
    marks = json.dumps({"reasoning_start_str": "<think>", "reasoning_end_str": "</think>"})
    thinking = ["--chat-template", template, "--reasoning-parser", "olmo3", "--reasoning-config", marks]
    with fleet.worker("thinker", vllm=thinking) as worker:
        fleet.offer("thinker", "thinker")
        worker.wait()
        asked = {"model": "thinker", "messages": story.MESSAGES, "max_tokens": 24, "temperature": 0.7, "seed": 3}
        wait_until(lambda: post(api, model="thinker", prompt=ENDLESS, max_tokens=1).ok, "traffic")

        def message(**fields):
            return ask(api, **asked, **fields).last["choices"][0]["message"]

        endless, bounded = message(), message(thinking_token_budget=8)
        assert not endless["content"] and bounded["content"]
        assert endless["reasoning"].startswith(bounded["reasoning"]) and bounded["reasoning"] != endless["reasoning"]
        word = next(word for word in bounded["reasoning"].split() if word not in bounded["content"])
        assert message(thinking_token_budget=8, stop=[word]) == bounded


def test_the_plugin_gives_the_plain_draw_with_every_exact_way_of_accepting_and_leaves_other_requests_alone():
    printed = subprocess.check_output([VLLM_PROGRAM, ROOT / "tests/engines/draw_in_vllm.py"], text=True)
    found = json.loads(printed.splitlines()[-1])
    assert found["mixed"] == {"unseeded_is_untouched": True, "seeded_tokens": 1}
    ours, plain = zip(*found["verified"], strict=True)
    assert ours == plain and [len(tokens) for tokens in ours] == [1, 2, 3, 4] * 4


def test_the_gpu_check_times_the_plugin(tmp_path):
    command = [sys.executable, "-m", "tests.benchmarks.gpu", "--vllm-python", VLLM_PROGRAM, "--out", tmp_path / "json"]
    subprocess.run(command, cwd=ROOT, check=True)
    cost = json.loads((tmp_path / "json").read_text())["checks"]["plugin.cost"]
    assert (cost["status"], set(cost["requests"])) == ("passed", {"1", "8"})
    assert all({"seeded_ms", "unseeded_ms", "seeded_share"} < set(each) for each in cost["requests"].values())


def test_a_worker_with_the_wrong_key_says_so_and_is_never_ready(fleet):
    with fleet.worker("wrong", DRAFTLINE_WORKER_API_KEY="another-key") as worker:
        worker.says("DRAFTLINE_WORKER_API_KEY")
        [listed] = fleet.admin("list-workers", "--pool", "wrong")["workers"]
        assert listed["status"] == "loading" and "DRAFTLINE_WORKER_API_KEY" in listed["problem"]
        assert not worker.ready_file.exists()


def test_a_drafter_that_does_not_fit_is_refused_before_vllm_starts(fleet, tmp_path):
    drafter = configs.write(tmp_path, configs.drafter_for(configs.qwen()))
    result = run(fleet.environment, "worker", "--preset", "smollm2-135m", "--drafter", drafter)
    assert "does not fit HuggingFaceTB/SmolLM2-135M-Instruct" in one_line_of(result)


@pytest.mark.parametrize(
    ("arguments", "variables", "told"),
    [
        (["--no-such-option"], {}, "unrecognized arguments: --no-such-option. Check the preset"),
        (["--kv-cache-memory-bytes", "10M"], {}, "with a shorter context."),
        (
            ["--speculative-config", json.dumps({"method": "ngram", "num_speculative_tokens": 3})],
            {"VLLM_BUILD": "third-party", "VLLM_USE_V2_MODEL_RUNNER": "0"},
            "This vLLM cannot take Draftline's plug-in",
        ),
    ],
    ids=["an unknown option", "too little memory", "the V1 runner"],
)
def test_a_vllm_that_cannot_run_the_preset_ends_in_one_line_with_the_remedy(fleet, arguments, variables, told):
    command = ["worker", "--preset", "smollm2-135m", "--port", free_port(), "--", *arguments]
    result = run(fleet.environment | variables, *command)
    [line] = [line for line in result.stderr.splitlines() if line.startswith("draftline: ")]
    assert (result.returncode, result.stderr.splitlines()[-1]) == (1, line)
    assert told in line
