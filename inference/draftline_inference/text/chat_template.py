"""A model's chat template: a conversation in, the text of a prompt out."""

import uuid
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from itertools import groupby
from pathlib import Path
from typing import Any, NoReturn, NotRequired, TypedDict

import jinja2
import jinja2.meta
from jinja2.sandbox import ImmutableSandboxedEnvironment

from draftline_inference.core import exact_json
from draftline_inference.core.errors import InferenceError, first_line

_THINKING_SWITCHES = ("enable_thinking", "thinking")


class Message(TypedDict):
    role: str
    content: str
    reasoning: NotRequired[str]
    reasoning_content: NotRequired[str]
    tool_calls: NotRequired[list[dict[str, Any]]]
    tool_call_id: NotRequired[str]
    name: NotRequired[str]


class ChatTemplate:
    def __init__(self, source: str, special_tokens: Mapping[str, str]) -> None:
        # A template is code from a stranger, hence the sandbox. The rest is what transformers offers to templates.
        jinja = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        jinja.filters["tojson"] = exact_json.dumps
        jinja.globals["raise_exception"] = _refuse
        jinja.globals["strftime_now"] = lambda pattern: datetime.now(UTC).strftime(pattern)
        self._template = jinja.from_string(source, dict(special_tokens))
        self.source = source
        self.variables = jinja2.meta.find_undeclared_variables(jinja.parse(source))
        self.thinking_switch = next((name for name in _THINKING_SWITCHES if name in self.variables), None)

    def render(self, messages: Sequence[Message], add_generation_prompt: bool = True, **variables: Any) -> str:
        try:
            return self._template.render(messages=messages, add_generation_prompt=add_generation_prompt, **variables)
        except (jinja2.TemplateError, TypeError) as error:
            # Some templates want the roles to alternate, which in an agent's history they do not.
            if len(joined := _with_users_turns_joined(messages)) < len(messages):
                return self.render(joined, add_generation_prompt, **variables)
            raise InferenceError(f"The model's chat template refused these messages: {first_line(error)}.") from None

    def render_unfinished(self, messages: Sequence[Message], **variables: Any) -> str:
        """Render up to the end of the last message's content, for the model to continue it."""
        mark, last = uuid.uuid4().hex, messages[-1].copy()
        last["content"] += mark
        text, found, _ = self.render([*messages[:-1], last], False, **variables).partition(mark)
        if not found:
            raise InferenceError("The model's chat template leaves the last message out. End with another role.")
        return text


def read_chat_template(
    folder: Path, settings: Mapping[str, Any], special_tokens: Mapping[str, str]
) -> ChatTemplate | None:
    path = folder / "chat_template.jinja"
    source = path.read_text(encoding="utf-8") if path.exists() else settings.get("chat_template")
    if isinstance(source, list):
        source = next((entry["template"] for entry in source if entry["name"] == "default"), None)
    try:
        return None if source is None else ChatTemplate(source, special_tokens)
    except jinja2.TemplateError as error:
        raise InferenceError(f"The chat template in {folder} is broken: {first_line(error)}. Correct it.") from None


def _with_users_turns_joined(messages: Sequence[Message]) -> list[Message]:
    joined: list[Message] = []
    for role, turn in groupby(messages, lambda message: message["role"]):
        run = list(turn)
        joined += [Message(role=role, content="\n\n".join(each["content"] for each in run))] if role == "user" else run
    return joined


def _refuse(reason: str) -> NoReturn:
    raise jinja2.TemplateError(reason)
