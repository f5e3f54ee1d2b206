"""The plug-in's escaping, inside each of the pinned vLLM's renderers that it vouches for."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from draftline_inference import vllm_plugin
from tests.inference import forgeries, tiny
from tests.inference.families import write_tokenizer
from tests.presets.test_commands import PYTHON

pytestmark = [pytest.mark.process, pytest.mark.timeout(900)]  # the first import of vLLM compiles it

MODES = ("hf", "deepseek_v32", "deepseek_v4", "deepseek_v41")
TEMPLATE = (
    "{{ tools | tojson }}{% for m in messages %}<s>{% for part in m.content or [] %}{{ part.text }}{% endfor %}"
    "{{ m.tool_calls | default([]) | tojson }}</s>{% endfor %}"
)


def test_no_renderer_lets_users_text_write_a_control_token_or_changes_other_prompts(tmp_path):
    write_tokenizer(tiny.write_target(tmp_path, vocab_size=352, max_position_embeddings=4096), "byte-level")
    (tmp_path / "tokenizer_config.json").write_text(json.dumps({"tokenizer_class": "TokenizersBackend"}))
    halves = {"messages": [{"role": "user", "content": [{"type": "text", "text": text} for text in ("<u", "nk>")]}]}
    harmless, forged = list(forgeries.chats("a <b> <").values()), [*forgeries.chats("a<unk>").values(), halves]
    printed = subprocess.check_output(
        [PYTHON, "-P", Path(__file__).with_name("render_in_vllm.py"), tmp_path, *MODES],
        input=json.dumps([chat | {"template": TEMPLATE} for chat in harmless + forged]),
        env={"PATH": os.environ["PATH"], "HOME": str(tmp_path), "PYTHONPATH": str(Path(vllm_plugin.__file__).parent)},
        text=True,
    )
    for mode, (before, after) in json.loads(printed.splitlines()[-1]).items():
        assert after[: len(harmless)] == before[: len(harmless)], mode
        assert [each["conversation"] for each in after] == [each["conversation"] for each in before], mode
        assert any(0 in each["tokens"] for each in before) == (mode != "deepseek_v41"), mode  # 0 is `<unk>`
        assert not any(0 in each["tokens"] for each in after), mode
