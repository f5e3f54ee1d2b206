"""Prompts that ask for a function again, with a change. The wording is model-written."""

import random

from library import Function
from wording import deal, expand

CHANGES = [
    "{Call it|Change its name to} `NEW` {instead|from now on}",
    "Rename {the parameter|the argument|} `PARAMETER` to `{value|item|source|data|target|arg}`",
    "{Annotate the parameters and the result|Give it type annotations|It needs type hints}",
    "{Put|Write} a {short|one-line} comment above each {step|statement|branch}",
    "{Raise a ValueError|Return None|Log a warning} when `PARAMETER` is {None|empty|negative}",
    "Add {an optional|a keyword} argument `{verbose|strict|default|timeout}`",
    "{Improve|Shorten|Rewrite|Remove} the docstring",
    "{Make it async|Wrap the body in try and except|Use f-strings|Simplify it|Fix any bug in it}",
]
ENDINGS = (
    "{. Show the full function.|. Reply with the updated code.|, then print all of it.|. Keep the rest as it is.|.}"
)


def edit_prompt(rng: random.Random, function: Function, other: Function) -> str:
    change = expand(rng, rng.choice(CHANGES) + ENDINGS).replace("  ", " ")
    change = change.replace("NEW", other.name.strip("_")).replace("PARAMETER", rng.choice(function.parameters))
    code = f"```python\n{function.source}\n```"
    return rng.choice([f"{code}\n{change}", f"{code}\n\n{change}", f"{change}\n\n{code}"])


def edit_prompts(rng: random.Random, functions: list[Function], count: int) -> list[str]:
    short = [each for each in functions if 200 < len(each.source) < 600]
    return [edit_prompt(rng, each, rng.choice(functions)) for each in deal(rng, short, count)]
