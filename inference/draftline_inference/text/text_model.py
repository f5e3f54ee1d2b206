"""What turning a request into tokens and a grammar needs to know of a model. It needs neither weights nor torch."""

from typing import Protocol

from llguidance import LLTokenizer

from draftline_inference.text.tokenizer import Tokenizer


class TextModel(Protocol):
    @property
    def tokenizer(self) -> Tokenizer: ...
    @property
    def context_length(self) -> int: ...
    @property
    def vocab_size(self) -> int: ...
    @property
    def token_table(self) -> LLTokenizer: ...
