"""Makes vLLM's renderer read control tokens in a chat's messages and tools as letters. `/tokenize` uses it too."""

import asyncio
import json
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from .control_tokens import ControlTokens, has_escapes, unescape

_RENDER_TO_TEXT = {"HfRenderer", "DeepseekV32Renderer", "DeepseekV4Renderer"}
_ESCAPE_BY_THEMSELVES = {"DeepseekV41Renderer", "MistralRenderer"}


def escape_control_tokens(renderer: Any, chat_template: str | None) -> bool:
    """Wraps the renderer's two steps, where it can. Returns whether users' text now stays text."""
    kind = type(renderer).__name__
    if kind in _ESCAPE_BY_THEMSELVES:
        return True
    backend = getattr(renderer.tokenizer, "backend_tokenizer", None)
    # With prompt embeddings, a chat is rendered straight to token ids.
    if kind not in _RENDER_TO_TEXT or backend is None or renderer.model_config.enable_prompt_embeds:
        return False
    with suppress(OSError):  # `--chat-template` takes a file or the text itself
        chat_template = chat_template and Path(chat_template).read_text(encoding="utf-8")
    control = ControlTokens(backend, str(chat_template or renderer.tokenizer.chat_template))
    render, tokenize = renderer.render_messages_async, renderer.tokenize_prompts_async

    async def render_escaped(messages: list[Any], params: Any) -> tuple[Any, Any]:
        variables = control.escape(params.chat_template_kwargs)  # the tools are among them
        escaped = [_escaped_message(message, control) for message in messages]
        conversation, prompt = await render(escaped, replace(params, chat_template_kwargs=variables))
        return unescape(conversation), prompt  # `echo` repeats the conversation's last message

    async def with_tokens(prompt: dict[str, Any], params: Any) -> dict[str, Any]:
        if not has_escapes(text := prompt.get("prompt") or ""):
            return prompt
        plain = prompt | {"prompt": unescape(text)}
        params.apply_pre_tokenization(renderer.tokenizer, dict(plain))  # it refuses a text that cannot fit
        return plain | {"prompt_token_ids": await asyncio.to_thread(control.encode, text, params.add_special_tokens)}

    async def tokenize_escaped(prompts: list[Any], params: Any) -> Any:
        return await tokenize([await with_tokens(prompt, params) for prompt in prompts], params)

    renderer.render_messages_async, renderer.tokenize_prompts_async = render_escaped, tokenize_escaped
    return True


def _escaped_message(message: dict[str, Any], control: ControlTokens) -> Any:
    """A message with its control tokens escaped, also where its calls' arguments spell one with JSON's escapes."""
    calls = list(message.get("tool_calls") or ())
    content = message.get("content")
    rest = {name: value for name, value in message.items() if name != "content"}
    escaped = control.escape(rest | {"tool_calls": calls} if calls else rest)
    if isinstance(content, Iterable) and not isinstance(content, str):  # pydantic may have made the list an iterator
        escaped["content"] = [part if _is_image(part) else control.escape(part) for part in content]
    elif "content" in message:
        escaped["content"] = control.escape(content)
    for call, copy in zip(calls, escaped.get("tool_calls") or (), strict=True):
        with suppress(KeyError, TypeError, ValueError):  # vLLM has its own rules for a broken call
            arguments = json.loads(call["function"]["arguments"])
            if (safe := control.escape(arguments)) != arguments:
                copy["function"]["arguments"] = json.dumps(safe, ensure_ascii=False)
    return escaped


def _is_image(part: Any) -> bool:
    """No template sees an image's data, and searching its megabytes would stall every other request."""
    return isinstance(part, dict) and part.get("type") == "image_url" and part.keys() <= {"type", "image_url", "uuid"}
