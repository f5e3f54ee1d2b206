"""Which tokens a grammar allows next, worked out by llguidance."""

import os
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Self

import numpy as np
from llguidance import LLExecutor, LLMatcher, LLParserLimits, LLTokenizer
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

os.environ.setdefault("RUST_MIN_STACK", str(8 * 2**20))  # llguidance's threads get as much stack as Python's
_own = threading.local()


class GrammarError(Exception):
    pass


class Grammar:
    """A matcher's state in a grammar. An end-of-text token is allowed only where the grammar is complete."""

    def __init__(self, lark: str, matcher: LLMatcher, idle: LLMatcher, end_tokens: frozenset[int]) -> None:
        self.lark = lark
        self._matcher, self._idle = matcher, idle
        self._end_tokens = end_tokens
        self._allowed: NDArray[np.bool_] | None = None

    @classmethod
    def compile(cls, lark: str, table: LLTokenizer, *, is_checked: bool = False) -> Self:
        """Compile a Lark grammar. No schema in it may have more than `MAX_SCHEMA_ENTRIES`."""
        with ThreadPoolExecutor(1) as compiler:
            usual = threading.stack_size(_COMPILER_STACK_BYTES)
            try:
                matcher = compiler.submit(LLMatcher, table, lark, log_level=0, limits=_LIMITS)
            finally:
                threading.stack_size(usual)
        idle = LLMatcher(table, 'start: ""', log_level=0)
        grammar = cls(lark, matcher.result(), idle, frozenset(table.eos_tokens))
        if not is_checked:
            grammar.copy()._dry_run()
        return grammar

    def _dry_run(self) -> None:
        """Generate the start of an answer without the model, since many faults show only when a mask is made."""
        for _ in range(_DRY_RUN_STEPS):
            if forced := self.forced():
                self._matcher.consume_tokens(forced)
                self._allowed = None
            if (allowed := self.allowed())[list(self._end_tokens)].any():
                return
            self.consume(int(allowed.argmax()))

    def copy(self) -> "Grammar":
        return Grammar(self.lark, self._matcher.deep_copy(), self._idle.deep_copy(), self._end_tokens)

    def allowed(self) -> NDArray[np.bool_]:  # [vocabulary]
        if self._allowed is None:
            mask = self._matcher.compute_logit_bias()
            # A matcher that has failed allows the end of text, which would pass a broken answer off as whole.
            if self._matcher.is_error():
                raise GrammarError(_cause(self._matcher.get_error()))
            self._allowed = np.frombuffer(mask, np.uint8).astype(np.bool_)
        return self._allowed

    def forced(self) -> list[int]:
        """The tokens of any text that the grammar forces to come next."""
        with suppress(GrammarError):  # it is raised again if the answer goes on
            self.allowed()  # this does most of the next call's work, and unlike it releases the GIL
        return self._matcher.compute_ff_tokens()

    def consume(self, token: int) -> None:
        if token not in self._end_tokens:  # whatever a block holds after one of those is cut off
            if not hasattr(_own, "executor"):
                _own.executor = LLExecutor(1)
            # A large schema takes tens of milliseconds. llguidance releases the GIL only for two matchers or more.
            _own.executor.consume_token_par([(self._matcher, token), (self._idle, token)])
            self._allowed = None


def _cause(error: str) -> str:
    """llguidance's first line, without what means nothing to the schema's author."""
    first = re.sub(r"^at \d+\(\d+\): ", "", error.partition("\n")[0])
    if first.endswith("regex parse error:") and (detail := re.search(r"^error: (.*)", error, re.MULTILINE)):
        return f"{first} {detail[1]}"
    return "it allows no text from here on" if first == "NoExtensionBias" else first
