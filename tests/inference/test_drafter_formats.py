"""What newer drafter checkpoints bring is honoured, or refused by name."""

import json
import shutil
from fractions import Fraction

import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import Qwen3Config

from draftline_inference.checkpoints.config import MASK_EMBEDDING_FILE, drafter_config_json, read_drafter_config
from draftline_inference.engine.model import load_model
from draftline_inference.training.recipe import Recipe
from draftline_inference.training.train import TrainingJob, train
from tests.inference import tiny
from tests.inference.test_drafter import SLIDING, our_proposals, their_proposals
from tests.inference.test_loading import refusal

PROMPT = list(range(40, 60))
ALL_SLIDING = SLIDING | {"layer_types": ["sliding_attention"] * 2}
MASK_EMBEDDING = torch.linspace(-1, 1, 32)


@pytest.fixture
def drafter(random_drafter, tmp_path):
    return shutil.copytree(random_drafter, tmp_path / "drafter")


@pytest.fixture
def masked_target(tiny_target, tmp_path):
    """The target, with that embedding in its own table. A drafter on it needs no file."""
    path = shutil.copytree(tiny_target, tmp_path / "masked") / "model.safetensors"
    weights = load_file(path)
    weights["model.embed_tokens.weight"][tiny.MASK] = MASK_EMBEDDING
    save_file(weights, path, {"format": "pt"})
    return path.parent


def edit_config(folder, change):
    config = json.loads((folder / "config.json").read_text())
    for key, value in change.items():
        config[key] = config.get(key, {}) | value if isinstance(value, dict) else value
    (folder / "config.json").write_text(json.dumps(config))


def add_tensors(folder, tensors):
    save_file(load_file(folder / "model.safetensors") | tensors, folder / "model.safetensors")


def assert_proposes(expected, target, drafter, monkeypatch):
    ours = our_proposals(load_model(str(target), str(drafter), "cpu"), PROMPT, 24, monkeypatch)
    assert len(expected) >= 10 and ours[: len(expected)] == expected


@pytest.mark.parametrize(
    ("newer", "older"),
    [
        ({"dflash_config": {"causal": True}}, {"is_causal": True}),
        ({"dflash_config": {"causal": True}, "is_causal": False}, {}),
        ({"dflash_config": {"causal": False}} | SLIDING, SLIDING | {"is_causal": False}),
        ({"dflash_config": {"use_swa": True, "swa_window_size": 3}}, ALL_SLIDING | {"is_causal": False}),
        ({"dflash_config": {"use_swa": True, "swa_window_size": 3}} | SLIDING | {"sliding_window": 99}, SLIDING),
        (SLIDING | {"layer_types": None, "max_window_layers": 0}, ALL_SLIDING),
        ({"eagle_aux_hidden_state_layer_ids": [2, 3]}, {"dflash": {"target_layer_ids": [1, 2]}}),
    ],
)
def test_a_newer_key_drafts_as_the_authors_spelling_does(tiny_target, drafter, tmp_path, monkeypatch, newer, older):
    edit_config(drafter, newer)
    expected = their_proposals(tiny_target, tiny.write_drafter(tmp_path / "older", **older), PROMPT, 24)
    assert_proposes(expected, tiny_target, drafter, monkeypatch)


def test_a_window_survives_export(drafter):
    edit_config(drafter, {"dflash_config": {"use_swa": True, "swa_window_size": 3}})
    (drafter / "config.json").write_text(drafter_config_json(config := read_drafter_config(drafter)))
    assert read_drafter_config(drafter) == config
    assert Qwen3Config.from_pretrained(drafter).sliding_window == 3


@pytest.mark.parametrize(
    ("section", "key", "value"),
    [
        ("dflash_config", "sample_from_anchor", True),
        ("dflash_config", "attention_sink_bias", True),
        ("dflash_config", "attention_value_scale", 0.7),
        ("dflash_config", "conv_group_size", 5),
        ("eagle_config", "use_aux_hidden_state", False),
        ("rope_parameters", "partial_rotary_factor", 0.5),
        ("rope_parameters", "rope_dim", 16),
        ("rope_parameters", "use_fope", True),
        (None, "sample_from_anchor", True),
        (None, "add_swa_attention_sink_bias", True),
        (None, "attention_bias", True),
        (None, "is_neox_style", False),
        (None, "no_rope_layers", [0]),
        (None, "rotary_pct", 0.25),
        (None, "rotary_emb_base", 5),
        (None, "draft_vocab_size", 100),
        (None, "target_hidden_size", 64),
        (None, "has_own_lm_head", True),
    ],
)
def test_a_key_that_is_not_honoured_is_refused_by_name(tiny_target, drafter, section, key, value):
    edit_config(drafter, {section: {key: value}} if section else {key: value})
    assert key in (line := refusal(tiny_target, drafter)) and "--engine vllm" in line


def test_keys_that_change_nothing_are_accepted(drafter):
    before = read_drafter_config(drafter)
    harmless = {"draft_vocab_size": tiny.VOCABULARY, "is_neox_style": True, "no_rope_layers": None, "logit_scale": 2}
    edit_config(drafter, harmless | {"dflash_config": {"sample_from_anchor": False, "attention_value_scale": 1.0}})
    assert read_drafter_config(drafter) == before


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"architectures": ["DFlashDraftModel"], "logit_scale": 2}, '"logit_scale": 2'),
        ({"dflash_config": "none"}, "bad field"),
        ({"eagle_config": [1]}, "bad field"),
    ],
)
def test_other_configs_are_refused_in_one_line(tiny_target, drafter, change, message):
    edit_config(drafter, change)
    assert message in refusal(tiny_target, drafter)


@pytest.mark.parametrize("name", ["embed_tokens.weight", "lm_head.weight", "d2t", "mask_hidden"])
def test_a_tensor_that_would_go_unread_is_refused_by_name(tiny_target, drafter, name):
    add_tensors(drafter, {name: torch.ones(tiny.VOCABULARY, 32)})
    assert name in refusal(tiny_target, drafter)


def test_copies_of_the_targets_tables_are_accepted(tiny_target, drafter):
    theirs = load_file(tiny_target / "model.safetensors")
    add_tensors(drafter, {name.removeprefix("model."): each for name, each in theirs.items() if len(each) == 258})
    assert load_model(str(tiny_target), str(drafter), "cpu").drafter


@pytest.mark.parametrize("saved", [MASK_EMBEDDING, {"embedding": MASK_EMBEDDING[None], "mask_token_id": tiny.MASK}])
def test_a_mask_embedding_takes_the_place_of_the_targets(
    tiny_target, masked_target, drafter, monkeypatch, saved, kernels
):
    edit_config(drafter, {"dflash_config": {"input_embedding_scale": 9.0}})
    expected = their_proposals(masked_target, drafter, PROMPT, 24)
    assert expected != their_proposals(tiny_target, drafter, PROMPT, 24)
    torch.save(saved, drafter / MASK_EMBEDDING_FILE)
    assert_proposes(expected, tiny_target, drafter, monkeypatch)


@pytest.mark.parametrize(
    ("saved", "message"),
    [
        (torch.ones(5), "no embedding of size 32"),
        ({"weights": MASK_EMBEDDING}, "no embedding of size 32"),
        ({"embedding": MASK_EMBEDDING, "mask_token_id": 3}, "not for the mask token 257"),
        ({"embedding": MASK_EMBEDDING, "object": Fraction(1, 2)}, "holds more than tensors"),
    ],
)
def test_a_bad_mask_embedding_is_refused(tiny_target, drafter, saved, message):
    torch.save(saved, drafter / MASK_EMBEDDING_FILE)
    assert message in refusal(tiny_target, drafter)


def test_training_goes_on_with_the_mask_embedding_and_exports_it(
    tiny_target, masked_target, tiny_prompts, random_drafter, drafter, tmp_path
):
    def trained(target, start, work):
        folders = {"out": tmp_path / "out", "work": tmp_path / work}
        settings = {"steps": 2, "max_tokens": 4, "device": "cpu", "recipe": Recipe(rows_a_step=256)}
        train(
            TrainingJob(model=str(target), prompts=tiny_prompts, start=str(start), **settings, **folders),
            lambda _: None,
        )
        return {name: each.clone() for name, each in load_file(tmp_path / "out/model.safetensors").items()}

    torch.save(MASK_EMBEDDING, drafter / MASK_EMBEDDING_FILE)
    with_file = trained(tiny_target, drafter, "first")
    assert torch.equal(torch.load(exported := tmp_path / "out" / MASK_EMBEDDING_FILE), MASK_EMBEDDING)
    torch.testing.assert_close(with_file, trained(masked_target, random_drafter, "second"), atol=0, rtol=0)
    assert not exported.exists()
