import json
import shutil
from dataclasses import replace

import pytest
import torch
from dflash.model import DFlash2DraftModel, DFlashDraftModel, dflash_generate
from transformers import AutoModelForCausalLM

from draftline_inference.checkpoints import hub
from draftline_inference.checkpoints.card import VOCABULARY_FILE, read_card
from draftline_inference.core.defaults import DEFAULT_MODEL, SHIPPED_DRAFTER
from draftline_inference.engine.engine import Engine
from draftline_inference.engine.model import LoadedModel, load_drafter, load_model
from draftline_inference.engine.request import GREEDY, Request
from draftline_inference.engine.sampling import Sampler
from draftline_inference.networks import drafting
from draftline_inference.networks.cache import Span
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


def their_proposals(target_folder, drafter_folder, prompt, tokens, kind=DFlash2DraftModel):
    drafter, loading = kind.from_pretrained(drafter_folder, dtype=torch.float32, output_loading_info=True)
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
        {"kind": DFlashDraftModel},
        {"dflash": {"input_embedding_scale": 3.0, "output_multiplier": 2.0, "final_logit_softcapping": 4.0}},
    ],
)
def test_proposals_equal_the_authors_on_random_checkpoints(tiny_target, tmp_path, monkeypatch, variant, kernels):
    folder, prompt = tiny.write_drafter(tmp_path, **variant), list(range(40, 60))
    theirs = their_proposals(tiny_target, folder, prompt, 24, variant.get("kind", DFlash2DraftModel))
    ours = our_proposals(load_model(str(tiny_target), str(folder), "cpu"), prompt, 24, monkeypatch)
    assert len(theirs) >= 10
    assert ours[: len(theirs)] == theirs


def test_without_its_selector_a_drafter_proposes_other_tokens(tiny_target, random_drafter, monkeypatch, kernels):
    model = load_model(str(tiny_target), str(random_drafter), "cpu")
    bare = LoadedModel(model.target, model.tokenizer, load_drafter(random_drafter, model.target, selects=False))
    with monkeypatch.context() as patch:
        selected = our_proposals(model, [1, 2], 12, patch)
    assert our_proposals(bare, [1, 2], 12, monkeypatch) != selected


def test_proposals_equal_the_authors_on_the_shipped_checkpoint(real_model, tmp_path, monkeypatch):
    # The authors' code drafts from the whole vocabulary, so ours must too.
    folder = shutil.copytree(SHIPPED_DRAFTER, tmp_path / "drafter", ignore=shutil.ignore_patterns(VOCABULARY_FILE))
    model = LoadedModel(real_model.target, real_model.tokenizer, load_drafter(folder, real_model.target))
    prompt = model.tokenizer.encode_chat([{"role": "user", "content": CODE}])
    theirs = their_proposals(hub.find_target(DEFAULT_MODEL), SHIPPED_DRAFTER, prompt, 96)
    assert len(theirs) >= 5
    assert our_proposals(model, prompt, 96, monkeypatch)[: len(theirs)] == theirs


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
    with_it, without = tiny.answers(Engine(model), *(Request([1, 2], GREEDY, 30, speculate=on) for on in (True, False)))
    assert with_it == without
    drafted = {token for drafts in our_proposals(model, [1, 2], 30, monkeypatch) for token in drafts}
    assert drafted <= {10, 30, 200, 1, 2, *without}
    assert drafted & set(without) - {10, 30, 200, 1, 2}


def drafter_without(tokens, source, folder, target):
    shutil.copytree(source, folder)
    listed = [token for token in range(target.config.vocab_size) if token not in tokens]
    (folder / VOCABULARY_FILE).write_text(json.dumps(listed))
    return load_drafter(folder, target)


def test_a_prompt_gives_back_the_tokens_that_a_short_vocabulary_lacks(
    tiny_target, random_drafter, tmp_path, monkeypatch, kernels
):
    whole, prompt = load_model(str(tiny_target), str(random_drafter), "cpu"), list(range(40, 160))
    short = replace(whole, drafter=drafter_without(prompt, random_drafter, tmp_path / "short", whole.target))
    with monkeypatch.context() as patch:
        expected = our_proposals(whole, prompt, 24, patch)
    assert {token for drafts in expected for token in drafts} & set(prompt)
    assert our_proposals(short, prompt, 24, monkeypatch) == expected


def test_extra_tokens_are_the_latest_however_the_text_came(tiny_target, monkeypatch):
    monkeypatch.setattr(drafting, "MOST_EXTRA_TOKENS", 3)
    target, text = load_model(str(tiny_target), "none", "cpu").target, [9, 1, 8, 7, 9, 6, 2, 5]
    for ends in ([8], [3, 5, 5, 8], range(1, 9)):
        extra = drafting.ExtraTokens(target, {1, 2})
        for end in ends:
            extra.follow(text[:end])
        assert extra.tokens.tolist() == [5, 6, 9]
        assert torch.equal(extra.rows, target.head_weight[[5, 6, 9]].to(target.dtype))


def test_blocks_of_different_lengths_share_a_pass_but_not_their_extra_tokens(
    tiny_target, random_drafter, tmp_path, compiler
):
    target = load_model(str(tiny_target), "none", "cpu").target
    drafter = drafter_without(range(40, 160), random_drafter, tmp_path / "short", target)
    extras, texts = [drafter.new_extra_tokens() for _ in range(3)], [range(40, 100), [], range(100, 160)]
    for extra, text in zip(extras, texts, strict=True):
        extra.follow(text)
    store, anchors, lengths = drafter.new_cache(3), [Span([token], 0, [token]) for token in range(3)], [4, 1, 3]
    for at, together in enumerate(drafter.propose(anchors, lengths, extras, store)):
        [alone] = drafter.propose([anchors[at]], [lengths[at]], [extras[at]], store)
        assert len(together.candidates) == lengths[at]
        unlisted = {token for token in together.candidates.flat if 40 <= token < 160}
        assert unlisted <= set(texts[at]) and bool(unlisted) == bool(texts[at])
        assert (together.candidates == alone.candidates).all() and (together.scores == alone.scores).all()
