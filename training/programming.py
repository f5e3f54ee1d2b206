"""Prompts that ask for code. The wording is model-written, apart from the libraries' docstrings.

A line of written/functions*.txt is `signature|description|(arguments)=result|...`. A line of
written/programming*.txt is a request, in which `{a|b|c}` offers alternatives and `\\n` stands for a line break.
"""

import ast
import random
import re
import textwrap

from function_tasks import Task, compose_task
from library import Function
from wording import deal, expand, read_lines

OPENINGS = [
    "Return {goal}.", "Given {given}, return {goal}.", "You are given {given}. Your task is to return {goal}.",
    "Write a function that takes {given} and returns {goal}.", "This function accepts {given} and computes {goal}.",
    "Create a function {name} which receives {given}. It should return {goal}.", "From {given}, find {goal}.",
    "The input is {given}. The output should be {goal}.", "Implement a function that, for {given}, gives {goal}.",
]  # fmt: skip
REMARKS = [
    "Note: the input may be empty.", "You can assume that the input is always valid.", "Do not modify the argument.",
    "Ignore anything else.", "The order of the input matters.", "Try to do it in linear time.",
    "Constraints:\n    * the input has at most 100 items", "Make sure to handle edge cases.",
]  # fmt: skip
EXAMPLE_STYLES = ["{0} == {1}", "{0} => {1}", "{0} -> {1}", "{0} should return {1}", "{0} # returns {1}", "{0} = {1}"]


def function_source(rng: random.Random, signature: str, prose: str, calls: list[tuple[str, str]]) -> str:
    """A function with a docstring and no body, laid out in one of the ways that people write them."""
    if rng.random() < 0.45:
        node = ast.parse(f"def {signature}: ...").body[0]
        assert isinstance(node, ast.FunctionDef)
        signature = f"{node.name}({', '.join(argument.arg for argument in node.args.args)})"
    lines = textwrap.wrap(prose, rng.randint(60, 100))
    if rng.random() < 0.25:
        lines += rng.choice(REMARKS).split("\n")
    lines += [""] * (rng.random() < 0.5)
    doctest = rng.random() < 0.5
    if not doctest or rng.random() < 0.15:
        lines.append(rng.choice(["Example:", "Examples:", "For example:", "Examples"]))
    style = ">>> {0}\n{1}" if doctest else rng.choice(["", "", "    "]) + rng.choice(EXAMPLE_STYLES)
    lines += [style.format(*call) for call in calls]
    body = textwrap.indent("\n".join(lines), "    ").lstrip()
    typing = [name for name in ("List", "Optional", "Tuple") if f"{name}[" in signature]
    imports = f"from typing import {', '.join(typing)}\n\n\n" if typing else ""
    opening = rng.choice(["", " ", "\n    "])
    return f'{imports}def {signature}:\n    """{opening}{body}\n    """'


def composed_function(rng: random.Random, task: Task) -> str:
    parameters = ", ".join(f"{name}: {annotation}" for name, annotation in task.parameters)
    result = task.examples[0][1]
    returns = "" if result is None else f" -> {type(result).__name__}"
    quote = rng.choice("'\"")
    calls = [
        (f"{task.name}({', '.join(map(repr, arguments))})".replace("'", quote), repr(expected).replace("'", quote))
        for arguments, expected in task.examples
    ]
    prose = rng.choice(OPENINGS).format(name=task.name, given=task.given, goal=task.goal)
    return function_source(rng, f"{task.name}({parameters}){returns}", prose, calls)


def written_function(rng: random.Random, line: str) -> str:
    signature, prose, *examples = line.split("|")
    name = signature.partition("(")[0]
    calls = [(name + example.rpartition("=")[0], example.rpartition("=")[2]) for example in examples]
    return function_source(rng, signature, prose, calls)


def library_function(function: Function) -> str:
    prose = textwrap.indent(function.summary, "    ").lstrip()
    return f'def {function.name.lstrip("_")}({", ".join(function.parameters)}):\n    """{prose}\n    """'


def patchwork_function(rng: random.Random, lines: list[str], sentences: list[str]) -> str:
    """A function made from parts of several. No two are alike, so what an answer repeats can be copied, not learnt."""
    signature, prose, *_ = rng.choice(lines).split("|")
    first, second = (rng.choice(lines).partition("(")[0].split("_") for _ in range(2))
    name = "_".join(dict.fromkeys([first[0], *second[-rng.randint(1, 2) :]]))
    told = [prose, *rng.sample(sentences, rng.randint(0, 3))]
    examples = rng.choice(lines).split("|")[2:]
    line = "|".join([f"{name}({signature.partition('(')[2]}", " ".join(rng.sample(told, len(told))), *examples])
    return written_function(rng, line)


def completion_request(rng: random.Random, source: str) -> str:
    verb = rng.choice(["Complete", "Complete", "Complete", "Finish", "Implement", "Write the body of"])
    subject = rng.choice(["this", "this", "the following", "the"])
    noun = rng.choice(["Python function", "Python function", "function"])
    ending = rng.choice([".\n", ".\n", ":\n", ":\n\n"])
    return f"{verb} {subject} {noun}{ending}```python\n{source}\n```"


def code_prompts(rng: random.Random, functions: list[Function], count: int) -> list[str]:
    """`count` prompts for code: 25% written functions, 40% patchwork, 10% composed, 15% from libraries, 10% prose."""
    lines = read_lines("functions*.txt")
    texts = [*(line.split("|")[1] for line in lines), *(each.summary for each in rng.sample(functions, len(lines)))]
    sentences = [each for text in texts for each in re.findall(r"[A-Z][^.|]{20,140}\.(?= |$)", " ".join(text.split()))]
    sources = [written_function(rng, line) for line in deal(rng, lines, count // 4)]
    sources += [patchwork_function(rng, lines, sentences) for _ in range(count * 40 // 100)]
    sources += [composed_function(rng, compose_task(rng)) for _ in range(count // 10)]
    sources += map(library_function, rng.sample(functions, count * 15 // 100))
    requests = deal(rng, read_lines("programming*.txt"), count - len(sources))
    return [*(completion_request(rng, source) for source in sources), *(expand(rng, line) for line in requests)]
