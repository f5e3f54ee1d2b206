"""Code snippets for calls and settings, which run as they are pasted."""

import json
import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

KEY_VARIABLE = "DRAFTLINE_API_KEY"
PROMPT = "Write a Python function that reverses a string."
MAX_TOKENS = 64

Body = Mapping[str, Any]  # a chat request: text, numbers, and a list of messages


@dataclass(frozen=True)
class Snippet:
    slug: str
    title: str
    note: str
    code: str


def first_calls(base_url: str, model: str, secret: str | None) -> list[Snippet]:
    body = {"model": model, "messages": [{"role": "user", "content": PROMPT}], "max_tokens": MAX_TOKENS}
    return calls(base_url, body, secret)


def calls(base_url: str, body: Body, secret: str | None = None) -> list[Snippet]:
    """A call in curl, Python and TypeScript. Without a secret, the snippets read the key from the environment."""
    return [
        Snippet("curl", "curl", "", _curl(base_url, body, secret)),
        Snippet("python", "Python", "pip install openai", _python(base_url, body, secret)),
        Snippet("typescript", "TypeScript", "npm install openai", _typescript(base_url, body, secret)),
    ]


def agents(site: str, model: str, context_length: int) -> list[Snippet]:
    codex = f"""\
model = {_text(model)}
model_provider = "draftline"
model_context_window = {context_length}

[model_providers.draftline]
name = "Draftline"
base_url = {_text(f"{site}/v1")}
env_key = "{KEY_VARIABLE}"
wire_api = "responses"
"""
    # Both or neither: with our address and no token, it would send us the user's Anthropic credentials.
    claude = f"""\
export ANTHROPIC_BASE_URL={shlex.quote(site)} ANTHROPIC_AUTH_TOKEN=${{{KEY_VARIABLE}:?}}
export ANTHROPIC_MODEL={shlex.quote(model)} ANTHROPIC_DEFAULT_HAIKU_MODEL={shlex.quote(model)}
export CLAUDE_CODE_MAX_CONTEXT_TOKENS={context_length}
export CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC=1
claude
"""
    provider = {
        "npm": "@ai-sdk/openai-compatible",
        "options": {"baseURL": f"{site}/v1", "apiKey": f"{{env:{KEY_VARIABLE}}}"},
        "models": {model: {"limit": {"context": context_length, "output": min(32_000, context_length // 4)}}},
    }
    opencode = json.dumps({"model": f"draftline/{model}", "provider": {"draftline": provider}}, indent=2) + "\n"
    return [
        Snippet("codex", "Codex CLI", "~/.codex/config.toml", codex),
        Snippet("claude-code", "Claude Code", "", claude),
        Snippet("opencode", "opencode", "~/.config/opencode/opencode.json", opencode),
    ]


def _text(value: object) -> str:
    """A value as a literal for both Python and TypeScript. It must hold no boolean: JSON's `true` is not Python's."""
    return json.dumps(value, ensure_ascii=False)


def _fields(body: Body, form: str, indent: str) -> str:
    def written(value: object) -> str:
        if not isinstance(value, list) or len(value) == 1:
            return _text(value)
        return "[\n" + ",\n".join(indent * 2 + _text(each) for each in value) + f"\n{indent}]"

    return ",\n".join(indent + form.format(name, written(value)) for name, value in body.items())


def _for_an_sdk(body: Body) -> tuple[dict[str, Any], dict[str, Any]]:
    """Split a body into the fields that OpenAI's SDKs know, less `stream`, and those that are ours."""
    standard = {name: value for name, value in body.items() if name not in ("stream", "speculation")}
    return standard, {"speculation": body["speculation"]} if "speculation" in body else {}


def _curl(base_url: str, body: Body, secret: str | None) -> str:
    fields = "  " + _fields(body, '"{}": {}', "  ").replace("\n", "\n  ")
    data = shlex.quote(f"{{\n{fields}\n  }}")
    return f"""\
curl {"--no-buffer " if body.get("stream") else ""}{shlex.quote(f"{base_url}/chat/completions")} \\
  -H "Authorization: Bearer {secret or f"${KEY_VARIABLE}"}" \\
  -H "Content-Type: application/json" \\
  -d {data}
"""


def _python(base_url: str, body: Body, secret: str | None) -> str:
    imports, key = ("", _text(secret)) if secret else ("import os\n", f'os.environ["{KEY_VARIABLE}"]')
    standard, ours = _for_an_sdk(body)
    # The blank line after the loop lets it be pasted into an interactive interpreter too.
    return f"""\
{imports}from openai import OpenAI

client = OpenAI(
    base_url={_text(base_url)},
    api_key={key},
)
stream = client.chat.completions.create(
{_fields(standard | ({"extra_body": ours} if ours else {}), "{}={}", "    ")},
    stream=True,
)
for chunk in stream:
    print(chunk.choices[0].delta.content or "", end="", flush=True)

print(f"\\n\\nCost: ${{chunk.usage.cost:.9f}}")
"""


def _typescript(base_url: str, body: Body, secret: str | None) -> str:
    # Given no key, the SDK would send us the one in OPENAI_API_KEY.
    key = _text(secret) if secret else f'process.env.{KEY_VARIABLE} ?? ""'
    standard, ours = _for_an_sdk(body)
    spread = f"\n  ...{_text(ours)}," if ours else ""  # which the SDK's types let through
    return f"""\
import OpenAI from "openai";

const client = new OpenAI({{
  baseURL: {_text(base_url)},
  apiKey: {key},
}});
const stream = await client.chat.completions.create({{
{_fields(standard, "{}: {}", "  ")},{spread}
  stream: true,
}});
for await (const chunk of stream) {{
  process.stdout.write(chunk.choices[0]?.delta.content ?? "");
}}
"""
