"""The shipped drafter's acceptance length in our engine, and in the authors' dflash: greedy, in whole blocks.

python -m tests.benchmarks.engine.oracle PROMPTS...

Both run in float32, so that they write the same answers. It fails if they are over 3% apart on any file.
"""

import torch
from dflash.model import DFlash2DraftModel, dflash_generate
from transformers import AutoModelForCausalLM

from draftline_inference.checkpoints import hub
from draftline_inference.core.defaults import DEFAULT_MODEL, SHIPPED_DRAFTER
from draftline_inference.engine.engine import Engine
from draftline_inference.engine.request import GREEDY, Request
from tests.benchmarks.engine import common

MOST_APART = 0.03


@torch.inference_mode()
def their_answers(prompts, max_tokens, end_tokens):
    """Each answer's tokens, and the target's passes after the one that read its prompt."""
    target = AutoModelForCausalLM.from_pretrained(hub.find_target(DEFAULT_MODEL), dtype=torch.float32)
    drafter, passes = DFlash2DraftModel.from_pretrained(SHIPPED_DRAFTER, dtype=torch.float32), []
    target.register_forward_hook(lambda *_: passes.append(1))
    texts = [dflash_generate(drafter, target, torch.tensor([each]), max_tokens, end_tokens) for each in prompts]
    return [text[0, len(each) :].tolist() for text, each in zip(texts, prompts, strict=True)], len(passes) - len(
        prompts
    )


def measure(model, prompts, max_tokens):
    ours = common.run(Engine(model, 4), [Request(each, GREEDY, max_tokens) for each in prompts], 4)
    theirs, passes = their_answers(prompts, max_tokens, sorted(model.tokenizer.end_tokens))
    return {
        "ours": common.acceptance_length(ours),
        "dflash": sum(len(each) - 1 for each in theirs) / passes,
        "same_answers": sum(one.tokens == other for one, other in zip(ours, theirs, strict=True)),
    }


if __name__ == "__main__":
    options = common.parser(__doc__, runs=1).parse_args()
    model = common.load(options, "float32")
    files = {path.name: common.encoded(model, [path], options.limit) for path in options.prompts}
    report = {name: measure(model, prompts, options.max_tokens) for name, prompts in files.items()}
    apart = [name for name, each in report.items() if abs(each["ours"] / each["dflash"] - 1) > MOST_APART]
    common.finish(options, model, report, [f"{name}: over {MOST_APART:.0%} apart" for name in apart])
