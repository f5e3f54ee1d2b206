"""A worker's side of a roll-out, short of its processes."""

import asyncio
import hashlib
import json
from contextlib import closing

import pytest

from draftline_inference.core.errors import InferenceError
from draftline_inference.hosting import downloads, drafter_swap
from draftline_inference.hosting.drafter_swap import DrafterSwap, PreparedDrafter
from draftline_inference.hosting.messages import AssignedVersion, Assignment, CheckpointFile
from draftline_inference.vllm import plan
from draftline_inference.vllm import preset as presets
from tests.support import drafters

VERSION = AssignedVersion(7, "main:v1", files=(CheckpointFile("weights", 4, hashlib.sha256(b"abcd").hexdigest(), 2),))


def fetch(folder, *chunks):
    answers = iter(chunks)

    async def get_chunk(*_):
        return next(answers)

    asyncio.run(downloads.fetch(VERSION, folder, get_chunk))


def test_a_bad_download_is_tried_again_and_then_named(tmp_path):
    fetch(tmp_path, b"ab", b"", b"ab", b"cd")
    assert (tmp_path / "weights").read_bytes() == b"abcd"
    with pytest.raises(InferenceError, match="weights was cut short, at 3 of 4 bytes"):
        fetch(tmp_path, *[b"ab", b"c"] * 3)
    with pytest.raises(InferenceError, match="failed its SHA-256 check"):
        fetch(tmp_path, *[b"ab", b"xx"] * 3)


def test_a_version_on_the_hub_is_linked_from_its_cache(tmp_path, monkeypatch):
    commit = "0" * 40
    drafters.write(tmp_path / "models--acme--drafter/snapshots" / commit)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    (folder := tmp_path / "version").mkdir()
    downloads.from_hub(f"acme/drafter@{commit}", folder)
    assert sorted(path.name for path in folder.iterdir() if path.is_file()) == ["config.json", "model.safetensors"]
    with pytest.raises(InferenceError, match="Cannot get acme/other from the model hub"):
        downloads.from_hub("acme/other", folder)


def test_a_drafter_that_fails_its_tests_is_given_up_until_another_roll_out_and_its_files_go():
    with closing(DrafterSwap()) as change:
        change.follow(Assignment(1, VERSION))
        change.prepared = PreparedDrafter(1, VERSION, folder := change.new_folder(VERSION))
        change.take_prepared()
        causes = [change.note_test(has_passed=False, problem="No text.") for _ in range(drafter_swap.FAILED_TESTS)]
        assert causes == ["", "", "No text."] and change.go_back(causes[-1])
        change.note_test(has_passed=True, problem="")
        assert (change.running, change.wanted, change.report.failed.cause) == (PreparedDrafter(), None, "No text.")
        assert not folder.exists() and not change.go_back("It has nothing to go back to.")
        change.follow(Assignment(2, VERSION))
        assert change.wanted
    assert not folder.parent.exists()


@pytest.mark.parametrize(
    ("preset", "options", "tokens", "by_batch"),
    [
        ("qwen3.5-4b", {"arguments": ["-sc.revision", "abc"]}, 5, [[1, 4, 5], [5, 5, 5]]),
        ("qwen3.5-4b", {"drafter": "none"}, 5, [[1, 8, 5], [9, 16, 5], [17, 17, 3]]),
        ("deepseek-v4.1-flash", {}, 5, [[1, 8, 5], [9, 16, 5], [17, 17, 3]]),
    ],
)
def test_vllm_gets_the_versions_folder_and_drafts_no_more_than_its_block(tmp_path, preset, options, tokens, by_batch):
    own = plan.make(presets.choose(preset)[1], name="m", host="127.0.0.1", port=9, **options)
    changed = plan.with_drafter(own, drafters.write(tmp_path, block_size=6))
    words = changed.launch.command
    assert json.loads(words[words.index("--speculative-config") + 1]) == {
        "method": "dflash",
        "model": str(tmp_path),
        "num_speculative_tokens": tokens,
        "num_speculative_tokens_per_batch_size": by_batch,
    }
    assert words[words.index("--per-request-spec-decode-metrics") + 1] == "summary"
    assert (
        own.options | {"speculative-config": changed.options["speculative-config"]}
    ).items() <= changed.options.items()
