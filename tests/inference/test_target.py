from itertools import pairwise

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from draftline_inference.checkpoints import hub
from draftline_inference.checkpoints.weights import Weights
from draftline_inference.core.defaults import DEFAULT_MODEL
from draftline_inference.core.errors import InferenceError
from draftline_inference.engine.request import GREEDY, Request
from draftline_inference.kernels import dispatch
from draftline_inference.networks.cache import Span
from draftline_inference.networks.target import Target
from draftline_inference.training.answers import answer
from tests.inference import tiny

CPU = torch.device("cpu")
CHAT = [{"role": "user", "content": "Write a haiku about the sea 🌊, then translate it into French."}]
LLAMA3_ROPE = {
    "rope_type": "llama3",
    "rope_theta": 500.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}


def reference_logits(folder, tokens):
    with torch.no_grad():
        return AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)(torch.tensor([tokens])).logits[0]


def logits_in_pieces(target, tokens):
    """As serving reads them: a prompt, single tokens, then a block; and into pages that are out of order."""
    store, pages, length = target.new_cache(6), [4, 0, 5, 2, 1], len(tokens)
    cuts = pairwise([0, length - 10, length - 9, length - 8, length])
    return torch.cat([target.head(target.run([Span(tokens[a:b], a, pages)], store).hidden) for a, b in cuts])


def test_the_real_models_logits_agree_with_transformers(real_model):
    tokens = real_model.tokenizer.encode_chat(CHAT)
    expected = reference_logits(hub.find_target(DEFAULT_MODEL), tokens)
    assert (logits_in_pieces(real_model.target, tokens) - expected).abs().max() < 1e-3


@pytest.mark.parametrize("messages", [CHAT, [{"role": "system", "content": "Be brief."}, *CHAT]])
def test_the_chat_template_agrees_with_transformers(real_model, messages):
    reference = AutoTokenizer.from_pretrained(hub.find_target(DEFAULT_MODEL))
    expected = reference.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
    assert real_model.tokenizer.encode_chat(messages) == expected


@pytest.mark.parametrize(
    "shape",
    [
        {},
        {"tie_word_embeddings": True, "hidden_size": 36, "intermediate_size": 50},
        {"num_key_value_heads": 4, "head_dim": 16},
        {"rope_parameters": LLAMA3_ROPE, "attention_bias": True, "mlp_bias": True},
        {"family": "Qwen2", "num_key_value_heads": 1},
        {"family": "Qwen3", "head_dim": 64},
    ],
)
def test_other_families_and_shapes_agree_with_transformers_across_cache_pages(tmp_path, shape, kernels):
    folder = tiny.write_target(tmp_path, **shape)
    tokens = torch.randint(256, (133,)).tolist()
    assert (logits_in_pieces(Target(folder, CPU), tokens) - reference_logits(folder, tokens)).abs().max() < 1e-3


def test_a_sharded_checkpoint_loads(tiny_target, tmp_path):
    AutoModelForCausalLM.from_pretrained(tiny_target).save_pretrained(tmp_path, max_shard_size="40KB")
    assert len(list(tmp_path.glob("*.safetensors"))) > 1
    tokens = list(range(20))
    assert torch.equal(*(logits_in_pieces(Target(folder, CPU), tokens) for folder in (tmp_path, tiny_target)))
    max(tmp_path.glob("*.safetensors")).unlink()
    with pytest.raises(InferenceError, match="lacks"):
        Weights(tmp_path)


@pytest.mark.parametrize(("dtype", "scale"), [(torch.bfloat16, 1), (torch.float32, 1), (torch.bfloat16, 1e6)])
def test_in_float32_no_kernel_rounds_the_weights(dtype, scale, kernels):
    torch.manual_seed(0)
    weight, rows = (torch.randn(50, 70) * scale).to(dtype), torch.randn(9, 70)
    exact = rows.double() @ weight.double().T
    assert (dispatch.choose(CPU, "float32", dtype).linear(weight)(rows) - exact).abs().max() < 2e-5 * scale


@pytest.mark.parametrize("cache_bytes", [1, 10**9], ids=["one at a time", "all at once"])
def test_batched_training_answers_are_what_each_prompt_gets_alone(tiny_target, monkeypatch, cache_bytes, kernels):
    monkeypatch.setattr("draftline_inference.training.answers._CACHE_BYTES", cache_bytes)
    target, opening = Target(tiny_target, CPU), list(range(40))
    prompts = [[*opening, 9, 1], [7, 8, 3, 4, 5, 6, 2], [*opening, 9], [*opening, 9, 1]]
    requests = [Request(prompt, GREEDY, 12) for prompt in prompts]
    end = int(answer(target, requests[:1], [0], frozenset())[0].tokens[len(prompts[0]) + 4])
    examples = answer(target, requests, [0, 2], frozenset([end]))
    assert examples[0].answer_length <= 5 < max(example.answer_length for example in examples)
    for prompt, example in zip(prompts, examples, strict=True):
        alone = target.run([Span(example.tokens[:-1].tolist(), 0, [0, 1])], target.new_cache(2), [0, 2])
        assert example.tokens.tolist() == prompt + target.head(alone.hidden)[len(prompt) - 1 :].argmax(-1).tolist()
        torch.testing.assert_close(example.features.flatten(1).float(), alone.features, rtol=1e-2, atol=1e-3)
        torch.testing.assert_close(example.states.float(), alone.hidden[len(prompt) - 1 :], rtol=1e-2, atol=1e-3)
