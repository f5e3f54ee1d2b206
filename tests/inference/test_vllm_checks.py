"""What is checked before vLLM loads any weights."""

import shlex

import pytest

from draftline_inference.core.errors import InferenceError
from draftline_inference.vllm import checks, plan
from draftline_inference.vllm.preset import Preset, SpeculationSettings
from tests.support import stand_in_vllm
from tests.support.checkpoint_configs import drafter_for, qwen, write

FITS = drafter_for(qwen())
INDEX = "model.safetensors.index.json"


@pytest.fixture
def check(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def check(arguments="", *, target=None, drafter=FITS, version="0.36.0", files=None):
        monkeypatch.setenv("DRAFTLINE_VLLM", str(stand_in_vllm.install(tmp_path, version)) if version else "absent")
        write(tmp_path / "target", target or qwen(), **files or {})
        write(tmp_path / "drafter", drafter)
        chosen = Preset(model="target", speculation=SpeculationSettings(drafter="drafter", draft_tokens=7))
        checks.before_loading(plan.make(chosen, name="m", host="", port=1, arguments=shlex.split(arguments)))

    return check


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"vocab_size": 151_936}, "a vocabulary of 151936, and the target's is 248320. Name one that was trained"),
        ({"hidden_size": 2560}, "a hidden size of 2560"),
        ({"num_target_layers": 32}, "a layer count of 32"),
        ({"dflash_config": {"target_layer_ids": [1, 64]}}, "reads layer 64, and the target's last is 63"),
        ({"dflash_config": {"block_size": 4}}, "num_speculative_tokens 3"),
        ({"dflash_config": {"target_layer_ids": ["one"]}}, "malformed"),
    ],
)
def test_a_drafter_must_fit_its_target(check, change, cause):
    check()
    with pytest.raises(InferenceError, match=cause):
        check(drafter=FITS | change)


def test_a_whole_model_is_no_drafter(check):
    with pytest.raises(InferenceError, match="not a DFlash or DFlash2 drafter"):
        check(drafter=qwen())


def test_a_drafter_in_the_speculators_format_is_checked_too(check):
    sizes = {"vocab_size": FITS["vocab_size"], "hidden_size": 5120}
    drafter = {"speculators_model_type": "dflash2", "transformer_layer_config": sizes}
    check(drafter=drafter | {"aux_hidden_state_layer_ids": [2, 64]})
    with pytest.raises(InferenceError, match="reads layer 64"):
        check(drafter=drafter | {"aux_hidden_state_layer_ids": [2, 65]})


@pytest.mark.parametrize(
    "arguments",
    [
        """--speculative-config '{"model": "other"}'""",
        "-sc.model other",
        "--config c.yaml",
        "--hf-overrides.text_config.hidden_size 1024",
        "--hf-config-path other",
    ],
)
def test_what_extra_arguments_put_in_its_place_is_what_is_checked(check, tmp_path, arguments):
    write(tmp_path / "other", FITS | {"hidden_size": 1024})
    (tmp_path / "c.yaml").write_text("speculative-config: {model: other}")
    with pytest.raises(InferenceError, match=r"hidden size.*1024"):
        check(arguments)


@pytest.mark.parametrize(
    ("quantization", "files"),
    [
        ({"quant_method": "modelopt"}, {INDEX: {"weight_map": {"lm_head.weight": "a", "lm_head.weight_scale": "a"}}}),
        ({"config_groups": {"group_0": {"targets": ["re:.*lm_head"]}}}, {}),
        ({"quant_method": "gptq", "lm_head": True}, {}),
        (None, {"hf_quant_config.json": {"quantization": {"quantized_layers": {"lm_head": {}}}}}),
    ],
)
def test_a_quantized_head_needs_a_vllm_that_takes_it(check, quantization, files):
    target = qwen(quantization_config=quantization)
    check(target=target, files=files, version="0.35.1+cu130")
    with pytest.raises(InferenceError, match=r"quantized lm_head.*0\.28\.0\. Upgrade to vLLM 0\.36\.0"):
        check(target=target, files=files, version="0.28.0")


def test_an_old_vllm_may_serve_a_quantized_target_whose_head_is_not(check):
    files = {INDEX: {"weight_map": {"lm_head.weight": "a", "layers.0.mlp.up_proj.weight_scale": "a"}}}
    check(target=qwen(quantization_config={"quant_method": "fp8"}), files=files, version="0.29.0")


def test_a_missing_vllm_is_named_with_its_remedy(check):
    with pytest.raises(InferenceError, match=r"Install vllm==0\.36\.0.*DRAFTLINE_VLLM"):
        check(version=None)
