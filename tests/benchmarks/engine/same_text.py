"""Whether greedy and seeded answers depend on the drafter, the batch or the cache, in the default precision.

python -m tests.benchmarks.engine.same_text PROMPTS...

Each is written three times: alone from cold without the drafter, in a batch from cold with it, and in a batch again
with its prompt cached. It fails if any token differs, or if a case was not what it claims. Each run has new seeds.
"""

from collections import Counter
from dataclasses import replace

from draftline_inference.engine.engine import Engine
from draftline_inference.engine.request import GREEDY, Request, SamplingParams
from draftline_inference.networks.cache import PAGE_TOKENS
from tests.benchmarks.engine import common


def cases(prompts, options):
    """Greedy and seeded requests alternate, so that they share their batches."""
    for seed, prompt in enumerate(prompts * options.runs):
        for kind, sampling in {"greedy": GREEDY, "seeded": SamplingParams(seed=seed)}.items():
            yield kind, seed % len(prompts), common.cold(Request(prompt, sampling, options.max_tokens))


def measure(engine, every):
    counts, problems = {}, []
    # A batch at a time, so that its prompts are still in the cache when it is repeated.
    for start in range(0, len(every), common.MOST_AT_ONCE):
        batch = every[start : start + common.MOST_AT_ONCE]
        requests = [request for *_, request in batch]
        alone = common.run(engine, [common.cold(replace(each, speculate=False)) for each in requests])
        ways = {"alone": alone} | {way: common.run(engine, requests, len(requests)) for way in ("batch", "warm")}
        for way, answers in ways.items():
            for (kind, index, request), answer, reference in zip(batch, answers, alone, strict=True):
                cached, speculation = answer.progress.cached_tokens, answer.progress.speculation
                tally = counts.setdefault(f"{kind}, {way}", Counter())
                tally.update(answers=1, tokens=len(answer.tokens), prompt_tokens=len(request.prompt))
                tally.update(cached_tokens=cached, drafted=speculation.drafted, accepted=speculation.accepted)
                if way != "alone":
                    tally.update(identical=int(answer.tokens == reference.tokens))
                if answer.tokens != reference.tokens:
                    problems.append(f"prompt {index}, {kind}, {way}: the answer differs")
                whole_pages = (len(request.prompt) - 1) // PAGE_TOKENS * PAGE_TOKENS
                if not (cached == whole_pages > 0 if way == "warm" else cached == 0):
                    problems.append(f"prompt {index}, {kind}, {way}: {cached} tokens were cached")
    for name, tally in counts.items():
        if bool(tally["accepted"]) == name.endswith("alone"):
            problems.append(f"{name}: {tally['accepted']} drafts were accepted")
    return counts, problems


if __name__ == "__main__":
    parser = common.parser(__doc__, runs=1)
    parser.add_argument("--whole-blocks", action="store_true", help="verify every draft, not only those that pay")
    options = parser.parse_args()
    model = common.load(options)
    prompts = common.encoded(model, options.prompts, options.limit)
    engine = Engine(model, common.MOST_AT_ONCE) if options.whole_blocks else common.serving_engine(model)
    counts, problems = measure(engine, list(cases(prompts, options)))
    common.finish(options, model, {"prompts": len(prompts), "cases": counts}, problems)
