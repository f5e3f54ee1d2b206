"""Small programming tasks, composed from model-written parts. Each carries code, so its examples are true."""

import math
import random
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

WORDS = """apple river stone Hello world python table Green cloud Anna level paper tiger orange Book light music
garden Paris winter cat dog sun is the a of code data test banana yellow Mary noon school water abc xyz aab
quick brown fox lemon Earth seven house robot piano Star forest chair bread night open zebra ice umbrella""".split()  # noqa: SIM905

Part = tuple[str, str, Callable[..., Any]]  # a word for the function's name, a phrase for its docstring, its code


@dataclass(frozen=True)
class Task:
    name: str
    parameters: list[tuple[str, str]]  # name and type
    given: str
    goal: str
    examples: list[tuple[tuple[Any, ...], Any]]


def _digits(number: int) -> list[int]:
    return [int(digit) for digit in str(abs(number))]


NUMBER_TESTS: list[Part] = [
    ("even", "are even", lambda x, k: x % 2 == 0),
    ("odd", "are odd", lambda x, k: x % 2 == 1),
    ("positive", "are positive", lambda x, k: x > 0),
    ("negative", "are negative", lambda x, k: x < 0),
    ("nonzero", "are not equal to zero", lambda x, k: x != 0),
    ("large", "are strictly greater than {k}", lambda x, k: x > k),
    ("small", "are less than or equal to {k}", lambda x, k: x <= k),
    ("multiples", "are divisible by {k}", lambda x, k: x % k == 0),
    ("leftover", "leave a remainder when divided by {k}", lambda x, k: x % k != 0),
    ("prime", "are prime numbers", lambda x, k: x > 1 and all(x % d for d in range(2, x))),
    ("square", "are perfect squares", lambda x, k: x >= 0 and math.isqrt(x) ** 2 == x),
    ("two_digit", "have exactly two digits", lambda x, k: len(_digits(x)) == 2),
    ("mirror", "read the same backwards and forwards", lambda x, k: _digits(x) == _digits(x)[::-1]),
    ("heavy", "have a sum of digits above {k}", lambda x, k: sum(_digits(x)) > k),
    ("near", "lie between -{k} and {k}, inclusive", lambda x, k: abs(x) <= k),
    ("power", "are a power of two", lambda x, k: x > 0 and x & (x - 1) == 0),
]
NUMBER_RESULTS: list[Part] = [
    ("sum", "the sum of the {items}", sum),
    ("count", "the number of {items}", len),
    ("product", "the product of all {items}", math.prod),
    ("max", "the largest of the {items}", lambda xs: max(xs, default=None)),
    ("min", "the smallest of the {items}", lambda xs: min(xs, default=None)),
    ("average", "the average of the {items}", lambda xs: round(sum(xs) / len(xs), 2) if xs else 0.0),
    ("get", "a list of the {items}", list),
    ("sort", "a new list, sorted in ascending order, of the {items}", sorted),
    ("rank", "in descending order all {items}", lambda xs: sorted(xs, reverse=True)),
    ("unique", "without duplicates the {items}", lambda xs: list(dict.fromkeys(xs))),
    ("has", "True if there are any {items}", bool),
    ("first", "the first of the {items}", lambda xs: xs[0] if xs else -1),
    ("last", "the last of the {items}", lambda xs: xs[-1] if xs else None),
    ("double", "twice the value of each of the {items}", lambda xs: [2 * x for x in xs]),
    ("cube", "the cubes of the {items}", lambda xs: [x**3 for x in xs]),
    ("spread", "the difference between the maximum and minimum {items}", lambda xs: max(xs) - min(xs) if xs else 0),
    ("binary", "the binary representation of the {items}", lambda xs: [format(x, "b") for x in xs]),
    ("join", "a comma separated string of the {items}", lambda xs: ",".join(map(str, xs))),
    ("summarize", "a tuple with the count and the total of the {items}", lambda xs: (len(xs), sum(xs))),
    ("tally", "a dictionary with the frequency of the {items}", lambda xs: {x: xs.count(x) for x in xs}),
]
WORD_TESTS: list[Part] = [
    ("long", "have more than {k} characters", lambda w, k: len(w) > k),
    ("short", "are at most {k} letters long", lambda w, k: len(w) <= k),
    ("capital", "start with an uppercase letter", lambda w, k: w[0].isupper()),
    ("lower", "contain only lowercase letters", lambda w, k: w.islower()),
    ("vowel", "begin with a vowel", lambda w, k: w[0].lower() in "aeiou"),
    ("closed", "end with a consonant", lambda w, k: w[-1] not in "aeiou"),
    ("palindrome", "are palindromes (ignoring case)", lambda w, k: w.lower() == w.lower()[::-1]),
    ("odd_length", "have an odd length", lambda w, k: len(w) % 2 == 1),
    ("repeating", "contain some letter more than once", lambda w, k: len(set(w)) < len(w)),
    ("plain", "do not contain the letter 'e'", lambda w, k: "e" not in w),
]
LETTER_TESTS: list[Part] = [
    ("vowel", "are vowels", lambda c, k: c in "aeiouAEIOU"),
    ("consonant", "are consonants", lambda c, k: c.isalpha() and c not in "aeiouAEIOU"),
    ("upper", "are uppercase", lambda c, k: c.isupper()),
    ("digit", "are digits", lambda c, k: c.isdigit()),
    ("alpha", "are letters of the English alphabet", lambda c, k: c.isalpha()),
    ("visible", "are not whitespace", lambda c, k: not c.isspace()),
    ("symbol", "are brackets or punctuation", lambda c, k: c in "()[]<>.,!?-"),
]
TEXT_RESULTS: list[Part] = [
    ("count", "how many {items} there are", len),
    ("find", "a list of all the {items}", list),
    ("concat", "a single string made of the {items}", "".join),
    ("keep", "a space-delimited string with only the {items}", " ".join),
    ("order", "in alphabetical order the {items}", sorted),
    ("reverse", "in reverse order the {items}", lambda ws: ws[::-1]),
    ("shout", "an upper case copy of the {items}", lambda ws: [w.upper() for w in ws]),
    ("check", "True if there are at least two {items}", lambda ws: len(ws) > 1),
    ("last", "the last of the {items}", lambda ws: ws[-1] if ws else ""),
    ("distinct", "the number of distinct {items}", lambda ws: len(set(ws))),
    ("codes", "the ASCII code of the start of the {items}", lambda ws: [ord(w[0]) for w in ws]),
    ("index", "a dictionary that counts the occurrences of the {items}", lambda ws: {w: ws.count(w) for w in ws}),
]


@dataclass(frozen=True)
class Source:
    """An argument, and how a function gets its items from it."""

    names: str
    annotation: str
    given: str
    items: str
    make: Callable[[random.Random], Any]
    split: Callable[[Any], list[Any]]
    tests: list[Part]
    results: list[Part]


def _numbers(rng: random.Random) -> list[int]:
    low, high = rng.choice([(0, 9), (1, 6), (-9, 12), (1, 30), (-5, 130)])
    return [rng.randint(low, high) for _ in range(rng.choice([0, 2, 3, 3, 4, 4, 5, 6]))]


def _words(rng: random.Random) -> list[str]:
    return rng.sample(WORDS, rng.randint(1, 4))


def _scribble(rng: random.Random) -> str:
    return rng.choice([rng.choice(WORDS), "".join(rng.choices("abcdeABC123()[]<> .!", k=rng.randint(0, 6)))])


def _grid(rng: random.Random) -> list[list[int]]:
    return [[rng.randint(0, 9) for _ in range(2)] for _ in range(2)]


_NUMERIC = NUMBER_TESTS, NUMBER_RESULTS
_LISTS = "numbers nums lst arr values l xs scores array data"
SOURCES = [
    Source(_LISTS, "List[int]", "a list of integers", "elements", _numbers, list, *_NUMERIC),
    Source(_LISTS, "list", "an array of numbers", "numbers", _numbers, list, *_NUMERIC),
    Source(_LISTS, "list", "a list", "values at even indices", _numbers, lambda xs: xs[::2], *_NUMERIC),
    Source("n num x number", "int", "an integer", "digits", lambda r: r.randint(0, 9999), _digits, *_NUMERIC),
    Source(
        "n limit upper m", "int", "a positive integer", "integers from 1 up to it",
        lambda r: r.randint(1, 12), lambda n: list(range(1, n + 1)), *_NUMERIC,
    ),
    Source(
        "n number a value", "int", "a natural number", "divisors",
        lambda r: r.randint(1, 60), lambda n: [d for d in range(1, n + 1) if n % d == 0], *_NUMERIC,
    ),
    Source(
        "grid matrix rows", "List[List[int]]", "a 2 dimensional grid as nested lists", "cells",
        _grid, lambda rows: [x for row in rows for x in row], *_NUMERIC,
    ),
    Source(
        "words strings names lst", "List[str]", "a list of strings", "strings",
        _words, list, WORD_TESTS, TEXT_RESULTS,
    ),
    Source(
        "sentence text s txt message", "str", "a string of words separated by spaces", "words",
        lambda r: " ".join(_words(r)), str.split, WORD_TESTS, TEXT_RESULTS,
    ),
    Source("s string text word line", "str", "a string", "characters", _scribble, list, LETTER_TESTS, TEXT_RESULTS),
]  # fmt: skip


def compose_task(rng: random.Random) -> Task:
    source = rng.choice(SOURCES)
    test_word, test_phrase, test = rng.choice(source.tests)
    result_word, result_phrase, result = rng.choice(source.results)
    parameters = [(rng.choice(source.names.split()), source.annotation)]
    bound = rng.choice(["k", "t", "threshold", "size", "b", "y"])
    if "{k}" in test_phrase:
        parameters.append((bound, "int"))
    examples = []
    for _ in range(rng.choice([1, 2, 2, 3, 3, 4])):
        argument, k = source.make(rng), rng.randint(2, 7)
        expected = result([item for item in source.split(argument) if test(item, k)])
        examples.append(((argument, k)[: len(parameters)], expected))
    noun = source.items.split()[0]
    name = rng.choice([[result_word, test_word], [result_word, test_word, noun], [test_word, result_word]])
    goal = result_phrase.format(items=f"{source.items} {rng.choice(['that', 'which'])} {test_phrase.format(k=bound)}")
    return Task("_".join(name), parameters, source.given, goal, examples)
