"""The templates in written/, one a line. In any of them, `{a|b}` picks one alternative."""

import random
import re
from itertools import cycle, islice
from pathlib import Path

WRITTEN = Path(__file__).with_name("written")
ALTERNATIVES = re.compile(r"\{([^{}]*\|[^{}]*)\}")


def read_lines(pattern: str) -> list[str]:
    paths = sorted(WRITTEN.glob(pattern))
    return [line for path in paths for line in path.read_text(encoding="utf-8").splitlines() if line]


def deal(rng: random.Random, lines: list[str], count: int) -> list[str]:
    """`count` lines in a shuffled order, using every line before repeating any."""
    return list(islice(cycle(rng.sample(lines, len(lines))), count))


def expand(rng: random.Random, line: str) -> str:
    return ALTERNATIVES.sub(lambda match: rng.choice(match[1].split("|")), line).replace("\\n", "\n")
