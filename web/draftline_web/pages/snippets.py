"""Code snippets for calls and settings, which run as they are pasted."""

import json
import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from draftline.protocol.formats.routes import PATH_FOR
from draftline.protocol.types import EMBEDDING, GENERATION, RERANK

KEY_VARIABLE = "DRAFTLINE_API_KEY"
PROMPT = "Write a Python function that reverses a string."
MAX_TOKENS = 64
DOCUMENTS = ["Lima is in Peru.", "Oslo is the capital of Norway.", "Norway is ruled from Oslo."]
QUERY = "What is the capital of Norway?"
IMAGE_FILE = r"image-[0-9]{1,4}\.(png|jpeg|webp|gif)"  # given as an image's URL, it is read from that file

_IMAGE = re.compile(rf'\{{"url": "({IMAGE_FILE})"\}}')  # never in a user's text, where the quotes would be escaped
_FIRST_FIELDS: dict[str, dict[str, Any]] = {
    GENERATION: {"messages": [{"role": "user", "content": PROMPT}], "max_tokens": MAX_TOKENS},
    EMBEDDING: {"input": DOCUMENTS},
    RERANK: {"query": QUERY, "documents": DOCUMENTS},
}

Body = Mapping[str, Any]  # a request: text, numbers, and lists of texts or messages


@dataclass(frozen=True)
class Snippet:
    slug: str
    title: str
    note: str
    code: str


def first_calls(base_url: str, model: str, secret: str | None, kind: str = GENERATION) -> list[Snippet]:
    return calls(base_url, {"model": model, **_FIRST_FIELDS[kind]}, secret, kind)


def calls(base_url: str, body: Body, secret: str | None = None, kind: str = GENERATION) -> list[Snippet]:
    """A call in curl, Python and TypeScript. Without a secret, the snippets read the key from the environment."""
    return [
        Snippet("curl", "curl", "", _curl(base_url, kind, body, secret)),
        Snippet("python", "Python", "pip install openai", _python(base_url, kind, body, secret)),
        Snippet("typescript", "TypeScript", "npm install openai", _typescript(base_url, kind, body, secret)),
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


def _curl(base_url: str, kind: str, body: Body, secret: str | None) -> str:
    fields = "  " + _fields(body, '"{}": {}', "  ").replace("\n", "\n  ")
    data = shlex.quote(f"{{\n{fields}\n  }}")
    # An image is too long for an argument of curl's, so the body is piped. `-d` drops base64's line breaks.
    piped, images = _IMAGE.subn(r"""{"url": "data:image/\2;base64,'"$(base64 < \1)"'"}""", data)
    url = base_url + PATH_FOR[kind].removeprefix("/v1")
    start = f"printf %s {piped} |\n" if images else ""
    return f"""\
{start}curl {"--no-buffer " if body.get("stream") else ""}{shlex.quote(url)} \\
  -H "Authorization: Bearer {secret or f"${KEY_VARIABLE}"}" \\
  -H "Content-Type: application/json" \\
  -d {"@-" if images else data}
"""


def _python(base_url: str, kind: str, body: Body, secret: str | None) -> str:
    imports, key = ("", _text(secret)) if secret else ("import os\n", f'os.environ["{KEY_VARIABLE}"]')
    read = r"""{"url": "data:image/\2;base64," + b64encode(Path("\1").read_bytes()).decode()}"""
    call, images = _IMAGE.subn(read, _python_call(kind, body))
    imports += "from base64 import b64encode\nfrom pathlib import Path\n" if images else ""
    return f"""\
{imports}from openai import OpenAI

client = OpenAI(
    base_url={_text(base_url)},
    api_key={key},
)
{call}"""


def _python_call(kind: str, body: Body) -> str:
    # The blank line after each loop lets it be pasted into an interactive interpreter too.
    if kind == EMBEDDING:
        return f"""\
answer = client.embeddings.create(
{_fields(body, "{}={}", "    ")},
)
for each in answer.data:
    print(len(each.embedding), each.embedding[:4])

print(f"Cost: ${{answer.usage.cost:.9f}}")
"""
    if kind == RERANK:
        return f"""\
answer = client.post("/rerank", cast_to=object, body={{
{_fields(body, '"{}": {}', "    ")},
}})
for each in answer["results"]:
    print(each["relevance_score"], each["document"]["text"])

print(f"Cost: ${{answer['usage']['cost']:.9f}}")
"""
    standard, ours = _for_an_sdk(body)
    return f"""\
stream = client.chat.completions.create(
{_fields(standard | ({"extra_body": ours} if ours else {}), "{}={}", "    ")},
    stream=True,
)
for chunk in stream:
    print(chunk.choices[0].delta.content or "", end="", flush=True)

print(f"\\n\\nCost: ${{chunk.usage.cost:.9f}}")
"""


def _typescript(base_url: str, kind: str, body: Body, secret: str | None) -> str:
    # Given no key, the SDK would send us the one in OPENAI_API_KEY.
    key = _text(secret) if secret else f'process.env.{KEY_VARIABLE} ?? ""'
    read = r"""{"url": "data:image/\2;base64," + readFileSync("\1", "base64")}"""
    call, images = _IMAGE.subn(read, _typescript_call(kind, body))
    imports = 'import { readFileSync } from "node:fs";\n' if images else ""
    return f"""\
{imports}import OpenAI from "openai";

const client = new OpenAI({{
  baseURL: {_text(base_url)},
  apiKey: {key},
}});
{call}"""


def _typescript_call(kind: str, body: Body) -> str:
    standard, ours = _for_an_sdk(body)
    fields = _fields(standard, "{}: {}", "  ")
    if kind == EMBEDDING:
        return f"""\
const answer = await client.embeddings.create({{
{fields},
}});
for (const {{ embedding }} of answer.data) {{
  console.log(embedding.length, embedding.slice(0, 4));
}}
"""
    if kind == RERANK:
        return f"""\
type Result = {{ relevance_score: number; document: {{ text: string }} }};
const body = {{
{fields},
}};
const answer = (await client.post("/rerank", {{ body }})) as {{ results: Result[] }};
for (const each of answer.results) {{
  console.log(each.relevance_score, each.document.text);
}}
"""
    spread = f"\n  ...{_text(ours)}," if ours else ""  # which the SDK's types let through
    return f"""\
const stream = await client.chat.completions.create({{
{fields},{spread}
  stream: true,
}});
for await (const chunk of stream) {{
  process.stdout.write(chunk.choices[0]?.delta.content ?? "");
}}
"""
