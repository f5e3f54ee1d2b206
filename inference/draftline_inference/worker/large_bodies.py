"""A child process that turns large bodies into jobs.

Parsing and templating hold the GIL, which the decoding thread needs, and take many times a body's size in memory.
"""

import asyncio
import os
import pickle
import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import IO, Any, TypeVar

from llguidance import LLTokenizer

from draftline_inference.core.threads import lower_priority
from draftline_inference.engine.grammar import Grammar
from draftline_inference.text.text_model import TextModel
from draftline_inference.text.token_table import build_token_table
from draftline_inference.text.tokenizer import Tokenizer
from draftline_inference.worker.errors import ApiError

IDLE_SECONDS = 10  # then the process ends, and its memory goes back

Result = TypeVar("Result")


class LargeBodies:
    """Runs one function at a time in the child, which starts on demand. The public methods belong to the event loop."""

    def __init__(self, model: TextModel) -> None:
        self._model = model
        self._thread = ThreadPoolExecutor(1, "large bodies", lower_priority)  # the child inherits the priority
        self._child: subprocess.Popen[bytes] | None = None
        self._retirement: asyncio.TimerHandle | None = None

    async def run(self, work: Callable[[bytearray, TextModel], Result], content: bytearray) -> Result:
        loop = asyncio.get_running_loop()
        try:
            result: Result = await loop.run_in_executor(self._thread, self._ask, work, content)
            return result
        finally:
            if self._retirement:
                self._retirement.cancel()
            self._retirement = loop.call_later(IDLE_SECONDS, self._thread.submit, self._end_child)

    def close(self) -> None:
        if self._retirement:
            self._retirement.cancel()
        if child := self._child:
            child.kill()
        self._thread.shutdown(cancel_futures=True)
        self._end_child()

    def _ask(self, work: Callable[..., object], content: bytearray) -> Any:
        model = self._model
        if self._child is None or self._child.poll() is not None:
            self._end_child()
            facts = model.tokenizer.folder, model.context_length, model.vocab_size
            command, pipe = [sys.executable, "-P", "-m", __name__, *map(str, facts)], subprocess.PIPE
            # In a session of its own, Ctrl-C does not reach it. It ends when its input closes.
            self._child = subprocess.Popen(command, stdin=pipe, stdout=pipe, start_new_session=True)
        assert self._child.stdin and self._child.stdout
        try:
            pickle.dump((work, content), self._child.stdin, pickle.HIGHEST_PROTOCOL)
            self._child.stdin.flush()
            result = _Unpickler(self._child.stdout, model).load()
        except BaseException:
            self._end_child()  # the rest of its answer must not be taken for the next one
            raise
        if isinstance(result, ApiError):
            raise result
        return result

    def _end_child(self) -> None:
        if child := self._child:
            self._child = None
            with suppress(BrokenPipeError), child:
                child.kill()


class _Pickler(pickle.Pickler):
    def persistent_id(self, value: object) -> str | None:
        return value.lark if isinstance(value, Grammar) else "" if isinstance(value, Tokenizer) else None


class _Unpickler(pickle.Unpickler):
    """Gives a job the parent's own tokenizer, and compiles its grammar again, which needs no GIL."""

    def __init__(self, file: IO[bytes], model: TextModel) -> None:
        super().__init__(file)
        self._tokenizer = model.tokenizer
        self._compile = cache(lambda lark: Grammar.compile(lark, model.token_table, is_checked=True))

    def persistent_load(self, lark: str) -> Grammar | Tokenizer:
        return self._compile(lark) if lark else self._tokenizer


@dataclass(frozen=True)
class _Model:
    tokenizer: Tokenizer
    context_length: int
    vocab_size: int

    @cached_property
    def token_table(self) -> LLTokenizer:
        return build_token_table(self.tokenizer, self.vocab_size)


def _serve(folder: str, context_length: str, vocab_size: str) -> None:
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # so that nothing that a library prints is taken for an answer
    model = _Model(Tokenizer(Path(folder)), int(context_length), int(vocab_size))
    with suppress(EOFError, BrokenPipeError):  # the parent has gone
        while True:
            _answer(model, answers)


def _answer(model: TextModel, answers: IO[bytes]) -> None:
    work, content = pickle.load(sys.stdin.buffer)
    try:
        _Pickler(answers).dump(work(content, model))
    except ApiError as error:
        _Pickler(answers).dump(error)
    answers.flush()


if __name__ == "__main__":
    _serve(*sys.argv[1:])
