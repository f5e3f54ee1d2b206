"""Generate the prompts that the shipped drafter learns from: python training/make_prompts.py > prompts.jsonl

The wording is model-written. About a fifth of the prompts quote a signature and docstring from the standard
library of the Python that runs this script, because real prose is more varied than any grammar.
"""

import ast
import json
import random
import sysconfig
import textwrap
from pathlib import Path

from function_tasks import Task, compose_task

PROMPTS = 3000
TOPICS = """photosynthesis, inflation, the Roman Empire, climate change, a healthy diet, machine learning, black holes,
remote work, electric cars, learning a language, jazz, the water cycle, saving money, vaccines, chess, a trip to Japan,
public speaking, sleep, democracy, the internet, volcanoes, gardening, friendship, running, recycling, coffee"""
CHAT = [
    "Explain {a} in simple terms.", "Write a short poem about {a}.", "What should I know about {a}?",
    "Draft an email to a colleague about {a}.", "Give me three tips on {a}.", "Tell me a story that involves {a}.",
    "What are the pros and cons of {a}?", "How is {a} related to {b}?", "Write a blog post about {a}.",
    "Hello! Can you help me with {a}?", "Why is {a} important?",
]  # fmt: skip
CONCEPTS = """a linked list, a stack, quicksort, a binary tree, a hash map, reading a CSV file, a web server,
an LRU cache, parsing JSON, breadth-first search, a bank account class, retrying a request, a unit test,
matrix multiplication"""
CODE = [
    "Show me {a} in {language}.", "Write {language} code for {a}.", "How do I implement {a} in {language}?",
    "Explain {a} with a short {language} example.",
]  # fmt: skip
MATHS = [
    "{who} has {a} {things} and buys {b} more each day for {c} days. How many {things} does {who} have then?",
    "A shop sells {things} at ${c} each. {who} buys {a} and has a coupon for ${b}. How much does {who} pay?",
    "{who} shares {a} {things} among {c} friends and keeps the rest. How many are left over?",
    "A train travels at {a} km per hour for {c} hours. How far does it go?",
    "Solve for x: {c}x + {b} = {a}. Show your steps.",
    "{who} had {a} {things} and sold {b}% of them. How many remain? Think step by step.",
]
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


def library_functions() -> list[str]:
    root = Path(sysconfig.get_path("stdlib"))
    packages = ["", "asyncio", "email", "http", "json", "logging", "urllib", "importlib", "collections", "unittest"]
    found = {}
    for path in sorted(path for package in packages for path in (root / package).glob("*.py")):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.FunctionDef) and 70 < len(prose := ast.get_docstring(node) or "") < 330:
                arguments = [argument.arg for argument in node.args.args if argument.arg not in ("self", "cls")]
                if arguments and not node.name.startswith("__"):
                    body = textwrap.indent(prose, "    ").lstrip()
                    found[prose] = f'def {node.name.lstrip("_")}({", ".join(arguments)}):\n    """{body}\n    """'
    return list(found.values())


def completion_request(rng: random.Random, source: str) -> str:
    verb = rng.choice(["Complete", "Complete", "Complete", "Finish", "Implement", "Write the body of"])
    subject = rng.choice(["this", "this", "the following", "the"])
    noun = rng.choice(["Python function", "Python function", "function"])
    ending = rng.choice([".\n", ".\n", ":\n", ":\n\n"])
    return f"{verb} {subject} {noun}{ending}```python\n{source}\n```"


def other_request(rng: random.Random) -> str:
    kind = rng.choice(["chat", "chat", "chat", "code", "task", "maths"])
    if kind == "chat":
        a, b = (topic.strip() for topic in rng.sample(TOPICS.split(","), 2))
        return rng.choice(CHAT).format(a=a, b=b)
    if kind == "code":
        language = rng.choice(["Python", "Python", "Python", "JavaScript", "Java"])
        return rng.choice(CODE).format(a=rng.choice(CONCEPTS.split(",")).strip(), language=language)
    if kind == "task":
        task = compose_task(rng)
        return f"Write a Python function that takes {task.given} and returns {task.goal}."
    return rng.choice(MATHS).format(
        who=rng.choice(["Maya", "Tom", "Priya", "Luis", "Chen", "Olga"]),
        things=rng.choice(["pencils", "apples", "stickers", "books", "marbles"]),
        a=rng.randint(20, 120), b=rng.randint(2, 19), c=rng.randint(2, 9),
    )  # fmt: skip


def main() -> None:
    rng = random.Random(0)
    written = Path(__file__).with_name("written_tasks.txt").read_text(encoding="utf-8").splitlines()
    sources = [composed_function(rng, compose_task(rng)) for _ in range(PROMPTS * 52 // 100)]
    sources += [written_function(rng, line) for line in written * 7]
    sources += rng.sample(library_functions(), PROMPTS // 5)
    prompts = [completion_request(rng, source) for source in sources]
    prompts += [other_request(rng) for _ in range(PROMPTS - len(prompts))]
    for prompt in dict.fromkeys(prompts):
        print(json.dumps({"messages": [{"role": "user", "content": prompt}]}))


if __name__ == "__main__":
    main()
