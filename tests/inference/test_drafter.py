import shutil

import pytest
import torch
from dflash.model import DFlash2DraftModel, dflash_generate
from transformers import AutoModelForCausalLM

from draftline_inference import hub
from draftline_inference.card import VOCABULARY_FILE, read_card
from draftline_inference.defaults import DEFAULT_MODEL, SHIPPED_DRAFTER
from draftline_inference.engine.drafting import Drafter
from draftline_inference.engine.engine import Engine
from draftline_inference.engine.request import GREEDY, Request
from draftline_inference.engine.sampling import Sampler
from draftline_inference.model import Model, load_model
from tests.inference import tiny

CODE = '''Finish the function.
```python
def count_overdue(loans: list, today: int) -> int:
    """Count the library loans whose due day is before today.
    >>> count_overdue([3, 9, 4], 5)
    2
    """
```'''
SLIDING = {"layer_types": ["sliding_attention", "full_attention"], "use_sliding_window": True, "sliding_window": 3}


def their_proposals(target_folder, drafter_folder, prompt, tokens):
    drafter, loading = DFlash2DraftModel.from_pretrained(drafter_folder, dtype=torch.float32, output_loading_info=True)
    assert not loading["missing_keys"] and not loading["unexpected_keys"]
    target = AutoModelForCausalLM.from_pretrained(target_folder, dtype=torch.float32)
    passes = []
    target.register_forward_pre_hook(lambda _, arguments: passes.append(arguments[0][0, 1:].tolist()))
    dflash_generate(drafter, target, torch.tensor([prompt]), tokens, None)
    # They shorten the last blocks of an answer, and we do not.
    return [drafts for drafts in passes[1:] if len(drafts) == drafter.block_size - 1]


def our_proposals(model, prompt, tokens, monkeypatch):
    proposals, draft = [], Sampler.draft

    def recorded(*arguments):
        proposals.append(draft(*arguments))
        return proposals[-1]

    monkeypatch.setattr(Sampler, "draft", recorded)
    tiny.answers(Engine(model), Request(prompt, GREEDY, tokens + 1))
    return [proposal.tokens for proposal in proposals]


@pytest.mark.parametrize(
    "variant",
    [
        {},
        SLIDING,
        SLIDING | {"is_causal": False},
        {"is_causal": True},
        {"dflash": {"input_embedding_scale": 3.0, "output_multiplier": 2.0, "final_logit_softcapping": 4.0}},
    ],
)
def test_proposals_equal_the_authors_on_random_checkpoints(tiny_target, tmp_path, monkeypatch, variant):
    folder, prompt = tiny.write_drafter(tmp_path, **variant), list(range(40, 60))
    theirs = their_proposals(tiny_target, folder, prompt, 24)
    ours = our_proposals(load_model(str(tiny_target), str(folder), "cpu"), prompt, 24, monkeypatch)
    assert len(theirs) >= 10
    assert ours[: len(theirs)] == theirs


def test_proposals_equal_the_authors_on_the_shipped_checkpoint(real_model, tmp_path, monkeypatch):
    # The authors' code drafts from the whole vocabulary, so ours must too.
    folder = shutil.copytree(SHIPPED_DRAFTER, tmp_path / "drafter", ignore=shutil.ignore_patterns(VOCABULARY_FILE))
    model = Model(real_model.target, real_model.tokenizer, Drafter(folder, real_model.target))
    prompt = model.tokenizer.encode_chat([{"role": "user", "content": CODE}])
    theirs = their_proposals(hub.find_target(DEFAULT_MODEL), SHIPPED_DRAFTER, prompt, 48)
    assert len(theirs) >= 5
    assert our_proposals(model, prompt, 48, monkeypatch)[: len(theirs)] == theirs


def test_the_shipped_drafter_changes_no_greedy_text_and_guesses_well(real_model):
    prompts = [
        real_model.tokenizer.encode_chat([{"role": "user", "content": text}]) for text in (CODE, "Why is ice slippery?")
    ]
    engine = Engine(real_model)
    (code, updates), (chat, _) = tiny.run(engine, *(Request(prompt, GREEDY, 64) for prompt in prompts))
    plain = tiny.answers(engine, *(Request(prompt, GREEDY, 64, speculate=False) for prompt in prompts))
    assert [code.answer, chat.answer] == plain
    assert 1 + updates[-1].speculation.accepted / updates[-1].speculation.steps >= 1.8


def test_the_shipped_drafter_is_small_and_names_its_target():
    assert sum(path.stat().st_size for path in SHIPPED_DRAFTER.iterdir()) < 40e6
    assert read_card(SHIPPED_DRAFTER).target == DEFAULT_MODEL


def test_a_short_vocabulary_limits_the_drafts_but_not_the_text(tiny_target, random_drafter, tmp_path, monkeypatch):
    folder = shutil.copytree(random_drafter, tmp_path / "drafter")
    (folder / VOCABULARY_FILE).write_text("[200, 10, 30]")
    model = load_model(str(tiny_target), str(folder), "cpu")
    assert {token for drafts in our_proposals(model, [1, 2], 30, monkeypatch) for token in drafts} == {10, 30, 200}
    with_it, without = tiny.answers(Engine(model), *(Request([1, 2], GREEDY, 30, speculate=on) for on in (True, False)))
    assert with_it == without
