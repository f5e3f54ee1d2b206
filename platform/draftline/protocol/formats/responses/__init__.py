"""OpenAI's Responses, without state: each request carries its whole conversation."""

from collections.abc import Mapping

from draftline.protocol.formats.responses.reading import Body, parse
from draftline.protocol.formats.writing import error_body

FIELD_NAMES: Mapping[str, str] = {
    "messages": "input",
    "response_format": "text.format",
    "logprobs": "top_logprobs",
    "max_tokens": "max_output_tokens",
}
__all__ = ["FIELD_NAMES", "Body", "error_body", "parse"]
