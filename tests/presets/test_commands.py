"""Each preset's command, as `draftline worker --dry-run` prints it, before the pinned vLLM's own parsers."""

import json
import os
import shlex
import subprocess
from pathlib import Path

import pytest
import tokenizers

from draftline_inference.vllm import failures, options, preset
from tests.support import checkpoint_configs as configs
from tests.support.commands import embedded_environment, run

pytestmark = [pytest.mark.process, pytest.mark.timeout(900)]  # the first import of vLLM compiles it

PYTHON = Path(__file__).parents[2] / ".tools/vllm/bin/python"
# `make test-engines` runs the small ones whole.
PRESETS = {name: each for name, path in preset.files().items() if (each := preset.load(path)).hardware != "any"}
TARGETS = {
    "Qwen/Qwen3.8-27B": configs.qwen(),
    "Qwen/Qwen3.8-27B-FP8": configs.qwen(),
    "Inferact/Qwen3.8-27B-NVFP4": configs.qwen(),
    "Qwen/Qwen3.5-4B": configs.qwen(hidden_size=2560, layers=32),
    "deepseek-ai/DeepSeek-V4.1-Flash": configs.deepseek(),
    "Qwen/Qwen3-Embedding-0.6B": configs.qwen_embedder(),
    "BAAI/bge-reranker-v2-m3": configs.bge_reranker(),
}
DRAFTERS = {
    "incoai/Qwen3.8-27B-DFlash2": configs.drafter_for(TARGETS["Qwen/Qwen3.8-27B"]),
    "vllm/Qwen3.5-4B-DFlash2": configs.drafter_for(TARGETS["Qwen/Qwen3.5-4B"], block_size=16),
    "ours/for-deepseek": configs.drafter_for(configs.deepseek()),
}


class Vllm:
    def __init__(self, process, folder):
        self._process, self._folder = process, folder
        self.flags = self._answer()

    def understands(self, words):
        print(json.dumps(words[1:]), file=self._process.stdin, flush=True)
        return self._answer()

    def command(self, *arguments):
        result = run(embedded_environment(self._folder / "data"), "worker", "--dry-run", *arguments)
        assert result.returncode == 0, result.stderr
        return shlex.split(result.stdout)

    def _answer(self):
        line = self._process.stdout.readline()
        assert line, (self._folder / "log").read_text()
        return json.loads(line)


@pytest.fixture(scope="module")
def vllm(tmp_path_factory):
    """It runs in a folder where each Hub id is also a path, so that the commands need no change and no network."""
    folder = tmp_path_factory.mktemp("hub")
    marks = ["?", "<think>", "</think>", "<tool_call>", "</tool_call>"]
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel({mark: i for i, mark in enumerate(marks)}, "?"))
    tokenizer.add_tokens(marks)
    files = {
        "tokenizer.json": json.loads(tokenizer.to_str()),
        "tokenizer_config.json": {"tokenizer_class": "TokenizersBackend"},
        "generation_config.json": {"do_sample": True, "temperature": 0.3, "repetition_penalty": 1.1},
    }
    for name, config in (TARGETS | DRAFTERS).items():
        configs.write(folder / name, config, **files)
    environment = {"PATH": os.environ["PATH"], "HOME": str(folder), "HF_HUB_OFFLINE": "1"}
    command = [PYTHON, "-P", Path(__file__).with_name("inside_vllm.py")]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with (
        (folder / "log").open("w") as log,
        subprocess.Popen(command, cwd=folder, env=environment, stderr=log, **pipes) as process,
    ):
        try:
            yield Vllm(process, folder)
        finally:
            process.kill()


@pytest.fixture(scope="module")
def qwen_command(vllm):
    return vllm.command("--preset", "qwen3.8-27b")


def accepted(vllm, words):
    understood = vllm.understands(words)
    assert "error" not in understood, understood["error"]
    return understood


def test_the_installed_vllm_is_the_one_that_the_launcher_names():
    code = "from importlib.metadata import version; print(version('vllm'))"
    assert subprocess.check_output([PYTHON, "-I", "-c", code], text=True).strip() == failures.VLLM_VERSION


@pytest.mark.parametrize("name", [name for name, each in PRESETS.items() if each.kind == "generation"])
def test_vllm_accepts_the_preset_and_reads_it_as_stated(vllm, name):
    stated, understood = PRESETS[name], accepted(vllm, vllm.command("--preset", name))
    speculation = understood.pop("speculation")
    media = understood.pop("media")
    if stated.image_tokens:
        assert media == {"image": 100, "video": 0, "domains": ["none.invalid"], "max_pixels": 2048 * 2048}
    else:
        assert not (media and media["image"])
    assert understood == {
        "name": name,
        "context_length": stated.context_length,
        "sampling_defaults": {},
        "gpus": stated.gpus,
        "max_num_seqs": stated.max_concurrency,
        "prefix_caching": True,
        "speculation_figures": "summary",
    }
    expected = "DFlash2DraftModel" if stated.speculation.drafter else "DSparkV41DraftModel"
    assert speculation["architectures"] == [expected]
    by_batch = speculation["draft_tokens"]
    assert by_batch[0] == stated.speculation.draft_tokens
    assert by_batch[-1] < by_batch[0] or speculation["adaptive"]
    assert all(by_batch[start - 1] == tokens < by_batch[start - 2] for start, tokens in stated.speculation.under_load)


def test_vllm_reads_the_presets_that_embed_and_rerank_as_stated(vllm):
    embedder, reranker = (
        accepted(vllm, vllm.command("--preset", name)) for name in ("qwen3-embedding-0.6b", "bge-reranker-v2-m3")
    )
    assert embedder == {
        "context_length": 32_768,
        "converted_to": "embed",
        "dimensions": PRESETS["qwen3-embedding-0.6b"].dimensions,
        "is_matryoshka": True,
        "prefix_caching": True,
    }
    assert (reranker["context_length"], reranker["prefix_caching"]) == (8192, False)


def test_deepseek_switches_to_dflash2_when_a_drafter_is_named(vllm):
    words = vllm.command("--preset", "deepseek-v4.1-flash", "--drafter", "ours/for-deepseek")
    speculation = accepted(vllm, words)["speculation"]
    assert (speculation["method"], speculation["architectures"]) == ("dflash", ["DFlash2DraftModel"])


@pytest.mark.parametrize("arguments", ["--preset qwen3.5-4b --drafter none", "--engine vllm --model Qwen/Qwen3.5-4B"])
def test_vllm_accepts_a_command_with_no_drafter(vllm, arguments):
    understood = accepted(vllm, vllm.command(*arguments.split()))
    assert (understood["speculation"], understood["sampling_defaults"]) == (None, {})


def test_extra_arguments_mean_to_vllm_what_the_admin_meant(vllm):
    extra = "-tp 2 --max_model_len=32K -sc.num-speculative-tokens 4 -sc.rejection_sample_method=block -O1"
    understood = accepted(vllm, vllm.command("--preset", "qwen3.8-27b", "--", *extra.split()))
    assert (understood["gpus"], understood["context_length"]) == (2, 32_768)
    assert (understood["speculation"]["draft_tokens"][0], understood["speculation"]["acceptance"]) == (4, "block")


def test_without_our_flag_vllm_would_apply_the_checkpoints_sampling(vllm, qwen_command):
    understood = accepted(vllm, [*qwen_command, "--generation-config", "auto"])
    assert understood["sampling_defaults"] == {"temperature": 0.3, "repetition_penalty": 1.1}


@pytest.mark.parametrize(
    ("right", "wrong", "cause"),
    [
        ("--enable-prefix-caching", "--enable-prefix-cashing", "unrecognized arguments"),
        ("summary", "sumary", "invalid choice"),
        ("qwen3_coder", "qwen3_codr", "invalid tool call parser"),
        ("-parser qwen3 ", "-parser qwen9 ", "qwen9"),
        ('"dflash"', '"dflash9"', "dflash9"),
        ("_per_batch_size", "_per_batch", "num_speculative_tokens_per_batch"),
        ("[[1,8,7]", "[[2,8,7]", "must start at 1"),
        ("262144", "999999", "max_model_len"),
        ("--tensor-parallel-size 1", "--tensor-parallel-size 5", "divisible"),
    ],
)
def test_vllm_rejects_a_wrong_command(vllm, qwen_command, right, wrong, cause):
    line = shlex.join(qwen_command)
    assert line.count(right) == 1
    assert cause in vllm.understands(shlex.split(line.replace(right, wrong)))["error"]


def test_the_flags_that_the_launcher_knows_are_vllms(vllm):
    for short, name in options.SHORT.items():
        assert f"--{name}" in vllm.flags[short]
    for name in options.ONE_WAY:
        assert f"--{name}" in vllm.flags and f"--no-{name}" not in vllm.flags
    for name in options.WATCHED:
        assert {flag for flag in vllm.flags[f"--{name}"] if flag not in options.SHORT} == {f"--{name}"}
    for flag in vllm.flags:  # none is mistaken for an abbreviation
        if flag.startswith("--") and flag[2:] not in options.WATCHED:
            options.check_own({flag[2:]: "1"})
