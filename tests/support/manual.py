"""Reads the manual's pages, and the examples in them."""

import re
import shlex
from functools import cache
from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
PAGES = ["README.md", "CONTRIBUTING.md", *sorted(str(path.relative_to(ROOT)) for path in ROOT.glob("docs/**/*.md"))]
SITE, MODEL = "http://127.0.0.1:8000", "smollm2-135m"  # as the examples name them

_COMMAND = re.compile(r"(?:^draftline|-- draftline|run --rm migrate) (.+)", re.MULTILINE)


@cache
def tokens(page):
    """The page's Markdown tokens, each followed by those inside it."""
    blocks = MarkdownIt().enable("table").parse((ROOT / page).read_text())
    return [token for block in blocks for token in (block, *(block.children or ()))]


def examples(page, language):
    return [token.content for token in tokens(page) if token.type == "fence" and token.info == language]


def code_spans(page):
    return [token.content for token in tokens(page) if token.type == "code_inline"]


def command_lines(page):
    """The arguments of each `draftline` command in the page's shell examples."""
    script = "".join(examples(page, "sh")).replace("\\\n", "")
    return [shlex.split(line, comments=True) for line in _COMMAND.findall(script)]
