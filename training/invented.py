"""Text that the target writes itself. Templates are soon learnt by heart, and no two of these are alike."""

import random
import re

from wording import deal, expand

from draftline_inference.engine.engine import Engine
from draftline_inference.engine.model import LoadedModel
from draftline_inference.engine.request import GREEDY, Request, SamplingParams, StepOutput

FOLLOW_UPS = [
    "{Make it|Now make that|Can you make it} {shorter|simpler|more formal|more detailed|friendlier}{.|, please.}",
    "{Rewrite|Put|Give me} {that|your answer} as {a numbered list|a table|one sentence|JSON|a short email}.",
    "{Why is that|Are you sure|Can you give an example|What would the next step be|What could go wrong}?",
    "{Check your answer|Explain the first point|Summarize what you said|Go on|Try another approach}.",
]
_AT_ONCE = 64
_VARIED = SamplingParams(temperature=0.8, top_k=80)
_MARK = "\ue000"  # where a turn is cut open
_WHOLE_SENTENCES = re.compile(r".*[.?!](?=\s|$)", re.DOTALL)

Message = dict[str, str]


def user_says(text: str) -> Message:
    return {"role": "user", "content": text}


def _written(model: LoadedModel, requests: list[Request]) -> list[str]:
    """Each answer, without a last sentence that was cut short."""
    engine = Engine(model, _AT_ONCE, cache_tokens=_AT_ONCE * 256, seed=0)
    texts = {engine.add(request): "" for request in requests}
    while engine.busy:
        for generation, update in engine.step().items():
            assert isinstance(update, StepOutput)
            texts[generation] += update.text + (update.stop_string or "")
    return [whole[0] if (whole := _WHOLE_SENTENCES.match(text)) else text for text in texts.values()]


def reinvented(rng: random.Random, model: LoadedModel, prompts: list[str], kept_words: range) -> list[str]:
    """Each prompt's first words, and then the target's own, up to a question mark."""
    tokenizer = model.tokenizer
    turn = tokenizer.decode(tokenizer.encode_chat([user_says(_MARK)]), skip_special_tokens=False).partition(_MARK)[0]
    beginnings = [" ".join(each.split(" ")[: rng.choice(kept_words)]) for each in prompts]
    requests = [Request(tokenizer.encode(turn + each), _VARIED, 64, stop=("?",)) for each in beginnings]
    return [beginning + rest for beginning, rest in zip(beginnings, _written(model, requests), strict=True)]


def conversations(rng: random.Random, model: LoadedModel, prompts: list[str]) -> list[list[Message]]:
    """Each prompt, the beginning of the target's answer, and a follow-up."""
    requests = [Request(model.tokenizer.encode_chat([user_says(each)]), GREEDY, 64) for each in prompts]
    turns = zip(prompts, _written(model, requests), deal(rng, FOLLOW_UPS, len(prompts)), strict=True)
    return [
        [user_says(prompt), {"role": "assistant", "content": answer}, user_says(expand(rng, follow_up))]
        for prompt, answer, follow_up in turns
    ]
