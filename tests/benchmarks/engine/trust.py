"""Whether sampled tool calls are valid under speculation, and what relaxed mode gains and costs.

python -m tests.benchmarks.engine.trust PROMPTS...

It fails if a finished call is invalid, if a tool has no finished call, or if no draft is accepted in the calls.
Relaxed mode has no target. Only it uses the prompts, --limit and --runs.
"""

import json
from concurrent.futures import ThreadPoolExecutor
from statistics import mean

import jsonschema

from draftline_inference.engine.request import GREEDY, Request, SamplingParams
from tests.benchmarks.engine import common

CALLS_AT_ONCE = 4
MODES = {"exact": 0, "top_k 2": 2, "top_k 3": 3, "top_k 5": 5}


def record(optional=(), **members):
    required = [name for name in members if name not in optional]
    return {"type": "object", "properties": members, "required": required, "additionalProperties": False}


SHORT = {"type": "string", "maxLength": 24}
TOOLS = {
    "get_weather": (
        "What is the weather in Rome, in Celsius?",
        record(city={"type": "string"}, unit={"enum": ["celsius", "fahrenheit"]}),
    ),
    "book_table": (
        "Book a table outside for four at 19:30.",
        record(
            guests={"type": "integer", "minimum": 1, "maximum": 12},
            time={"type": "string", "pattern": "^([01][0-9]|2[0-3]):[0-5][0-9]$"},
            outside={"type": "boolean"},
        ),
    ),
    "place_order": (
        "Order two pencils and one notebook.",
        record(
            items={
                "type": "array",
                "items": record(name=SHORT, count={"type": "integer", "minimum": 1, "maximum": 99}),
                "minItems": 1,
                "maxItems": 3,
            }
        ),
    ),
    "move_marker": (
        "Move the marker to 48.85 north, 2.35 east, and label it Paris.",
        record(
            to=record(north={"type": "number", "minimum": -90, "maximum": 90}, east={"type": "number"}),
            label={"anyOf": [SHORT, {"type": "null"}]},
            optional=["label"],
        ),
    ),
    "run_python": ('Run Python code that prints "hello" and a newline twice.', record(code={"type": "string"})),
}


def fault(name, calls):
    if [call["function"]["name"] for call in calls] != [name]:
        return f"it is not one call of {name}"
    try:
        jsonschema.validate(json.loads(calls[0]["function"]["arguments"]), TOOLS[name][1])
    except (ValueError, jsonschema.ValidationError) as error:
        return str(error).splitlines()[0]
    return None


def tool_calls(options, model):
    def call(index):
        name = list(TOOLS)[index % len(TOOLS)]
        question, schema = TOOLS[name]
        body = {
            "model": common.SERVED_NAME,
            "messages": [{"role": "user", "content": question}],
            "tools": [{"type": "function", "function": {"name": name, "parameters": schema, "strict": True}}],
            "tool_choice": {"type": "function", "function": {"name": name}},
            "temperature": 1,
            "max_tokens": options.max_tokens,
        }
        # Drafts are accepted by one rule with a seed, and by another without.
        response = client.post(body | ({"seed": index} if index % 2 else {}))
        assert response.ok, response.text
        return name, response.json()

    with common.worker(model) as client, ThreadPoolExecutor(CALLS_AT_ONCE) as pool:
        replies = list(pool.map(call, range(options.calls)))
    tools, invalid = {name: {"calls": 0, "finished": 0, "valid": 0} for name in TOOLS}, []
    for name, reply in replies:
        [choice] = reply["choices"]
        tools[name]["calls"] += 1
        if choice["finish_reason"] != "length":
            reason = fault(name, choice["message"].get("tool_calls") or [])
            tools[name]["finished"] += 1
            tools[name]["valid"] += not reason
            invalid += [{"reason": reason, "message": choice["message"]}] if reason else []
    passes = [reply["metrics"]["speculative_decoding"] for _, reply in replies]
    accepted, steps = (sum(each[key] for each in passes) for key in ("num_accepted_draft_tokens", "num_spec_steps"))
    totals = {key: sum(each[key] for each in tools.values()) for key in ("calls", "finished", "valid")}
    return totals | {"acceptance_length": 1 + accepted / max(1, steps), "tools": tools, "invalid": invalid}


def drift(engine, prompts, answers):
    """Scored afterwards, by the target alone, so that scoring is not timed."""
    scored = []
    for prompt, answer in zip(prompts, answers, strict=True):
        request = Request(prompt + answer.tokens, GREEDY, 0, speculate=False, prompt_logprobs=1)
        scored += common.run(engine, [common.cold(request)])[0].progress.prompt_logprobs[len(prompt) - 1 :]
    assert [each.token for each in scored] == [token for answer in answers for token in answer.tokens]
    # A loop is quick to draft and likely under the target, so it would flatter both figures.
    phrases = [[tuple(each.tokens[end - 4 : end]) for end in range(4, len(each.tokens) + 1)] for each in answers]
    return {
        "tokens": len(scored),
        "share_not_greedy": mean(each.logprob < each.top[0][1] for each in scored),
        "mean_logprob": mean(each.logprob for each in scored),
        "share_of_4_grams_repeated": sum(len(own) - len(set(own)) for own in phrases) / max(1, sum(map(len, phrases))),
    }


def relaxed(options, model):
    engine, prompts = common.serving_engine(model), common.encoded(model, options.prompts, options.limit) * options.runs
    common.run(engine, [common.cold(Request(prompts[0], GREEDY, 8))])
    answers = {mode: [] for mode in MODES}
    for turn, prompt in enumerate(prompts):
        for mode in common.in_turn(MODES, turn):
            sampling = SamplingParams(temperature=options.temperature, relaxed_top_k=MODES[mode])
            answers[mode] += common.run(engine, [common.cold(Request(prompt, sampling, options.max_tokens))])
    exact = common.speeds(answers["exact"])
    return {
        mode: {
            "tokens_a_second": common.speeds(own),
            "over_exact": {measure: speed / exact[measure] for measure, speed in common.speeds(own).items()},
            "acceptance_length": common.acceptance_length(own),
            **drift(engine, prompts, own),
        }
        for mode, own in answers.items()
    }


def missed(report):
    if calls := report.get("tools"):
        if calls["invalid"]:
            yield f"{len(calls['invalid'])} finished calls are invalid"
        yield from (f"no call of {name} finished" for name, each in calls["tools"].items() if not each["finished"])
        if calls["acceptance_length"] <= 1:
            yield "no draft was accepted in any call"


PARTS = {"tools": tool_calls, "relaxed": relaxed}

if __name__ == "__main__":
    parser = common.parser(__doc__, runs=1)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--calls", type=common.positive, default=200)
    parser.add_argument("--temperature", type=float, default=0, help="for relaxed mode, and the exact mode beside it")
    options = parser.parse_args()
    model = common.load(options)
    report = {name: PARTS[name](options, model) for name in options.parts}
    common.finish(options, model, report, missed(report))
