"""A first call, in a form that runs as it is pasted."""

import json
import shlex
from dataclasses import dataclass

KEY_VARIABLE = "DRAFTLINE_API_KEY"
PROMPT = "Write a Python function that reverses a string."
MAX_TOKENS = 64


@dataclass(frozen=True)
class Snippet:
    slug: str
    title: str
    note: str
    code: str


def first_calls(base_url: str, model: str, secret: str | None) -> list[Snippet]:
    """Without a secret, the snippets read the key from the environment."""
    return [
        Snippet("curl", "curl", "", _curl(base_url, model, secret)),
        Snippet("python", "Python", "pip install openai", _python(base_url, model, secret)),
    ]


def _curl(base_url: str, model: str, secret: str | None) -> str:
    body = f"""{{
    "model": {json.dumps(model)},
    "messages": [{json.dumps({"role": "user", "content": PROMPT})}],
    "max_tokens": {MAX_TOKENS}
  }}"""
    return f"""\
curl {shlex.quote(f"{base_url}/chat/completions")} \\
  -H "Authorization: Bearer {secret or f"${KEY_VARIABLE}"}" \\
  -H "Content-Type: application/json" \\
  -d {shlex.quote(body)}
"""


def _python(base_url: str, model: str, secret: str | None) -> str:
    imports, key = ("", json.dumps(secret)) if secret else ("import os\n", f'os.environ["{KEY_VARIABLE}"]')
    # The blank line after the loop lets it be pasted into an interactive interpreter too.
    return f"""\
{imports}from openai import OpenAI

client = OpenAI(
    base_url={json.dumps(base_url)},
    api_key={key},
)
stream = client.chat.completions.create(
    model={json.dumps(model)},
    messages=[{json.dumps({"role": "user", "content": PROMPT})}],
    max_tokens={MAX_TOKENS},
    stream=True,
)
for chunk in stream:
    print(chunk.choices[0].delta.content or "", end="", flush=True)

print(f"\\n\\nCost: ${{chunk.usage.cost:.9f}}")
"""
