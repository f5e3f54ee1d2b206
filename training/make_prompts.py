"""Generate the prompts that the shipped drafter learns from: python training/make_prompts.py [ROUND] > prompts.jsonl

The wording is model-written. Some of the code prompts quote a signature and docstring from the standard library of
the Python that runs this script, because real prose is more varied than any grammar.
"""

import argparse
import json
import random

from chat import chat_prompts
from maths import maths_prompts
from programming import code_prompts, patchwork_prompts
from tool_calls import tool_prompts


def first_round(rng: random.Random) -> tuple[list[str], int]:
    # Chat is the most varied, and so takes the most to learn. Repeats leave about 12,000 of it.
    return [*chat_prompts(rng, 22_000), *maths_prompts(rng, 6_000), *code_prompts(rng, 6_000)], 600


def second_round(rng: random.Random) -> tuple[list[str], int]:
    """The second round's prompts. They have more code, as copying from the prompt is what the first leaves weakest."""
    code = [*code_prompts(rng, 1_700), *patchwork_prompts(rng, 1_500)]
    return [*chat_prompts(rng, 2_300), *maths_prompts(rng, 600), *code], 150


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("round", type=int, choices=[1, 2], nargs="?", default=1)
    rng = random.Random(index := parser.parse_args().round - 1)
    texts, tool_calls = (first_round, second_round)[index](rng)
    rows = [{"messages": [{"role": "user", "content": text}]} for text in dict.fromkeys(texts)]
    for row in [*rows, *tool_prompts(rng, tool_calls)]:
        print(json.dumps(row))


if __name__ == "__main__":
    main()
