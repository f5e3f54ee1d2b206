import json
import shutil

import pytest

from draftline_inference.defaults import DEFAULT_MODEL, SHIPPED_DRAFTER, served_name
from draftline_inference.errors import InferenceError
from draftline_inference.model import load_model
from tests.inference import tiny


@pytest.fixture
def copy(tiny_target, tmp_path):
    return shutil.copytree(tiny_target, tmp_path / "target")


def refusal(*arguments):
    with pytest.raises(InferenceError) as raised:
        load_model(*map(str, arguments))
    assert "\n" not in str(raised.value)
    return str(raised.value)


@pytest.mark.parametrize("name", ["config.json", "tokenizer.json", "model.safetensors"])
def test_a_truncated_or_missing_file_is_named(copy, name):
    content = (copy / name).read_bytes()
    (copy / name).write_bytes(content[: len(content) // 2])
    assert name in refusal(copy)
    (copy / name).unlink()
    assert name in refusal(copy)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"architectures": ["GPT2LMHeadModel"]}, "unsupported architecture ['GPT2LMHeadModel']"),
        ({"rope_parameters": {"rope_type": "yarn"}}, "yarn RoPE scaling"),
        ({"attention_bias": True}, "attention_bias"),
        ({"num_hidden_layers": 5}, "lacks model.layers.4"),
        ({"intermediate_size": 64}, "config.json implies"),
        ({"vocab_size": "many"}, "bad field"),
    ],
)
def test_a_config_that_we_cannot_honour_is_refused(copy, change, message):
    (copy / "config.json").write_text(json.dumps(json.loads((copy / "config.json").read_text()) | change))
    assert message in refusal(copy)


def test_a_drafter_for_a_target_of_another_shape_is_refused(tiny_target):
    assert "made for another target" in refusal(tiny_target, SHIPPED_DRAFTER)


def test_a_drafter_for_other_weights_of_the_same_shape_is_refused(trained_drafter, tmp_path):
    assert "whose weights differ" in refusal(tiny.write_target(tmp_path, seed=99), trained_drafter)


def test_a_target_is_not_a_drafter(tiny_target):
    assert "Choose a drafter of type DFlash2DraftModel" in refusal(tiny_target, tiny_target)


@pytest.mark.parametrize("device", ["gpu", "cuda:99"])
def test_a_device_that_is_not_there_is_refused(tiny_target, device):
    assert "Set --device to auto or" in refusal(tiny_target, "none", device)


def test_a_folder_that_is_not_there_is_refused(tmp_path):
    assert "is not a folder or a Hugging Face id" in refusal(tmp_path / "absent")


def test_the_shipped_drafter_serves_its_own_target_only(real_model, tiny_target):
    assert real_model.drafter_name == SHIPPED_DRAFTER.name
    assert load_model(str(tiny_target)).drafter is None


def test_a_model_is_served_under_the_end_of_its_id():
    names = [served_name(model) for model in (DEFAULT_MODEL, "Org/Llama-3.2-1B", "/models/Mine/")]
    assert names == ["smollm2-135m", "llama-3.2-1b", "mine"]
