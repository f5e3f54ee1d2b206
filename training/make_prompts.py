"""Generate the prompts that the shipped drafter learns from: python training/make_prompts.py > prompts.jsonl

The wording is model-written, some of it by the target. Some of the code prompts quote installed packages, because real
prose is more varied than any grammar.
"""

import json
import random

from chat import chat_prompts
from edits import edit_prompts
from invented import conversations, reinvented, user_says
from library import library_functions
from maths import maths_prompts, patchwork_problems, word_problems
from programming import code_prompts
from tool_calls import tool_prompts

from draftline_inference.core.defaults import DEFAULT_MODEL
from draftline_inference.engine.model import NO_DRAFTER, load_model


def main() -> None:
    rng, model, functions = random.Random(3), load_model(DEFAULT_MODEL, NO_DRAFTER), library_functions()
    problems = [*word_problems(rng, 400), *patchwork_problems(rng, 600)]
    problems += reinvented(rng, model, patchwork_problems(rng, 400), range(5, 16))
    chat = [*chat_prompts(rng, 2_600), *reinvented(rng, model, chat_prompts(rng, 3_600), range(2, 7))]
    code = [*code_prompts(rng, functions, 1_600), *edit_prompts(rng, functions, 200)]
    turns = [[user_says(text)] for text in dict.fromkeys([*maths_prompts(rng, problems), *chat, *code])]
    turns += conversations(rng, model, rng.sample([*chat, *problems], 150))
    for row in [*({"messages": each} for each in turns), *tool_prompts(rng, 120)]:
        print(json.dumps(row))


if __name__ == "__main__":
    main()
