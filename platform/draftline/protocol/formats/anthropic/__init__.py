"""Anthropic's Messages."""

from collections.abc import Mapping

from draftline.protocol.formats.anthropic.reading import Body, parse, parse_for_count
from draftline.protocol.formats.anthropic.writing import error_body

FIELD_NAMES: Mapping[str, str] = {
    "stop": "stop_sequences",
    "response_format": "output_config.format",
    "parallel_tool_calls": "tool_choice.disable_parallel_tool_use",
    "continue_final_message": "messages",
}
__all__ = ["FIELD_NAMES", "Body", "error_body", "parse", "parse_for_count"]
