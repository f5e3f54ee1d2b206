"""What of the plug-in needs no vLLM. `make test-engines` runs it inside the real one."""

import ast
import json
import random
import sys
from pathlib import Path

import pytest
import torch

from draftline_inference.vllm_plugin.draftline_vllm import keys
from draftline_inference.vllm_plugin.draftline_vllm.copy_drafts import LONGEST_MATCH, CopyDrafts, find_copies


def test_it_imports_only_vllm_torch_tokenizers_and_the_standard_library():
    imported = set()
    for file in Path(keys.__file__).parent.glob("*.py"):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Import):
                imported.update(alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and node.level != 1:
                imported.add(node.module)
    assert {name.partition(".")[0] for name in imported} - sys.stdlib_module_names == {"tokenizers", "torch", "vllm"}


@pytest.mark.parametrize(
    ("own", "on_disk", "let_in"),
    [
        ("old", None, {"old"}),
        ("", None, {"old", "new", "ü", ""}),
        ("old", ["new"], {"new"}),
        ("", ["new", "old"], {"old", "new"}),
        ("old", [], set()),
        ("old", "lost", set()),
    ],
)
def test_the_supervisors_keys_replace_the_workers_own(monkeypatch, tmp_path, own, on_disk, let_in):
    monkeypatch.setenv(keys.KEY_VARIABLE, own)
    if on_disk is not None:
        monkeypatch.setenv(keys.FILE_VARIABLE, str(tmp_path / "keys"))
    if isinstance(on_disk, list):
        (tmp_path / "keys").write_text(json.dumps(on_disk))
    offered = ("old", "new", "ü", "")
    assert {key for key in offered if keys.is_authorised(f"Bearer {key}".encode(), keys.accepted_keys())} == let_in


def copy_by_hand(text, count):
    for size in range(LONGEST_MATCH, 0, -1):
        for start in range(len(text) - 1, size - 1, -1):
            if text[start - size : start] == text[-size:]:
                return (text[start:] * count)[:count], size
    return None, 0


@pytest.mark.parametrize("width", [1, 5, 60])
def test_a_copy_follows_the_longest_latest_match_and_never_reads_what_an_earlier_request_left(width):
    choices = random.Random(width).choices
    rows, lengths = [choices(range(2 + row % 3), k=width) for row in range(200)], choices(range(width + 1), k=200)
    copies, matched = find_copies(torch.tensor(rows).int(), torch.tensor(lengths)[:, None], 7)
    found = [(copy if size else None, size) for copy, [size] in zip(copies.tolist(), matched.tolist(), strict=True)]
    assert found == [copy_by_hand(row[:length], 7) for row, length in zip(rows, lengths, strict=True)]


def chosen(copy_drafts, text, draft, slot=1):
    texts, lengths = torch.tensor([text]).int(), torch.tensor([len(text)])
    return copy_drafts.choose(torch.tensor([slot]), texts, lengths, torch.tensor([draft]))[0].tolist()


@pytest.mark.parametrize(
    ("end", "draft", "taken"),
    [
        ([1, 2, 3, 4], [0, 0, 0], [5, 6, 7]),
        ([2, 3, 4], [0, 0, 0], [0, 0, 0]),
        ([2, 3, 4], [5, 0, 0], [5, 6, 7]),
        ([0], [1, 1, 1, 1, 0], [1, 1, 1, 1, 0]),
    ],
    ids=["a long match", "a short one", "a short one that the drafter carries on", "none"],
)
def test_a_copy_replaces_a_draft_only_after_a_long_match(end, draft, taken):
    assert chosen(CopyDrafts(2, "cpu"), [1, 2, 3, 4, 5, 6, 7, 8, *end], draft) == taken


def test_each_request_follows_whichever_proposer_has_been_right_at_its_own_forks():
    copy_drafts, text = CopyDrafts(2, "cpu"), [1, 2, 3, 4, 5]

    def step(written, slot=1):
        """The drafter always drafts 9, and the copy is what was written last time, after the same four tokens."""
        text.extend([len(text) + 100, 1, 2, 3, 4])
        [taken] = chosen(copy_drafts, text, [9], slot)
        text.append(written)
        return taken

    assert [step(9), step(6), step(6), step(6)] == [5, 9, 9, 6]
    assert [step(9), step(9), step(7), step(9), step(8), step(8, slot=0)] == [6, 9, 9, 7, 9, 8]
    assert step(9) == 9
    step(8)
    copy_drafts.forget(1)
    assert step(8) == 8
