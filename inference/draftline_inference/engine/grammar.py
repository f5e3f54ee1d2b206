"""Which tokens a grammar allows next, worked out by llguidance."""

import re
import threading
from concurrent.futures import ThreadPoolExecutor
from typing import Self

import numpy as np
from llguidance import LLMatcher, LLParserLimits, LLTokenizer
from numpy.typing import NDArray

# The compiler recurses through a schema's references and properties, taking a few kilobytes of stack for each entry,
# and an overflow would kill the process. Only the pages that it touches take memory.
MAX_SCHEMA_ENTRIES = 10_000
_COMPILER_STACK_BYTES = 256 * 2**20
_LIMITS = LLParserLimits(
    max_items_in_row=4 * MAX_SCHEMA_ENTRIES,  # each optional property takes about four
    step_max_items=40 * MAX_SCHEMA_ENTRIES,
    verbose_errors=False,  # a verbose error quotes the answer, which must not reach the log
)
_DRY_RUN_STEPS = 4


class GrammarError(Exception):
    pass


class Grammar:
    """A matcher's state in a grammar. An end-of-text token is allowed only where the grammar is complete."""

    def __init__(self, matcher: LLMatcher, end_tokens: frozenset[int]) -> None:
        self._matcher = matcher
        self._end_tokens = end_tokens

    @classmethod
    def compile(cls, lark: str, table: LLTokenizer) -> Self:
        """Compile a Lark grammar. No schema in it may have more than `MAX_SCHEMA_ENTRIES`."""
        with ThreadPoolExecutor(1) as compiler:
            usual = threading.stack_size(_COMPILER_STACK_BYTES)
            try:
                matcher = compiler.submit(LLMatcher, table, lark, log_level=0, limits=_LIMITS)
            finally:
                threading.stack_size(usual)
        grammar = cls(matcher.result(), frozenset(table.eos_tokens))
        grammar.copy()._dry_run()
        return grammar

    def _dry_run(self) -> None:
        """Generate the start of an answer without the model, since many faults show only when a mask is made."""
        for _ in range(_DRY_RUN_STEPS):
            self._matcher.consume_tokens(self.forced())
            if (allowed := self.allowed())[list(self._end_tokens)].any():
                return
            self.consume(int(allowed.argmax()))

    def copy(self) -> "Grammar":
        return Grammar(self._matcher.deep_copy(), self._end_tokens)

    def allowed(self) -> NDArray[np.bool_]:  # [vocabulary]
        mask = self._matcher.compute_logit_bias()
        # A matcher that has failed allows the end of text, which would pass a broken answer off as whole.
        if self._matcher.is_error():
            raise GrammarError(_cause(self._matcher.get_error()))
        return np.frombuffer(mask, np.uint8).astype(np.bool_)

    def forced(self) -> list[int]:
        """The tokens of any text that the grammar forces to come next."""
        return self._matcher.compute_ff_tokens()

    def consume(self, token: int) -> None:
        if token not in self._end_tokens:  # whatever a block holds after one of those is cut off
            self._matcher.consume_token(token)


def _cause(error: str) -> str:
    """llguidance's first line, without what means nothing to the schema's author."""
    first = re.sub(r"^at \d+\(\d+\): ", "", error.partition("\n")[0])
    if first.endswith("regex parse error:") and (detail := re.search(r"^error: (.*)", error, re.MULTILINE)):
        return f"{first} {detail[1]}"
    return "it allows no text from here on" if first == "NoExtensionBias" else first
