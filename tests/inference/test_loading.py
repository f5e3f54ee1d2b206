import json
import shutil

import pytest

from draftline_inference.core.defaults import DEFAULT_MODEL, SHIPPED_DRAFTER, served_name
from draftline_inference.core.errors import InferenceError
from draftline_inference.engine.model import load_model
from draftline_inference.worker.description import describe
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
        ({"attention_bias": True}, "lacks model.layers.0.self_attn.q_proj.bias"),
        ({"use_sliding_window": True, "sliding_window": 9}, "sliding-window attention"),
        ({"quantization_config": {"bits": 4}}, "quantization_config"),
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


def test_a_model_too_large_for_memory_is_refused_before_its_weights_are_read(tiny_target, monkeypatch):
    monkeypatch.setattr("draftline_inference.kernels.memory.free_bytes", lambda device: 10**8)
    monkeypatch.setattr("draftline_inference.checkpoints.weights.Weights.read", None)
    assert "has 0.1 GB free. Choose a smaller model" in refusal(tiny_target)


def test_a_cache_is_refused_if_it_cannot_fit_and_bounds_the_context_if_it_is_small(tiny_target):
    with pytest.raises(InferenceError, match="a smaller --cache-tokens"):
        load_model(str(tiny_target), cache_tokens=10**12)
    assert load_model(str(tiny_target), cache_tokens=100).context_length == 128


def test_without_a_compiler_torch_serves_and_nothing_is_promised(tiny_target, monkeypatch, caplog, compiler):
    assert "reproducible" in describe(load_model(str(tiny_target), None, "cpu"))["supported_parameters"]
    monkeypatch.setenv("CC", "no-such-compiler")
    assert "reproducible" not in describe(load_model(str(tiny_target), None, "cpu"))["supported_parameters"]
    assert "need a C compiler" in caplog.text
    assert "int8 needs" in refusal(tiny_target, "none", "cpu", "int8")
