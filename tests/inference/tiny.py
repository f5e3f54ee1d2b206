"""Tiny random checkpoints, written by the reference implementations, and ways to drive the engine."""

import json

import torch
import transformers
from safetensors.torch import save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import Qwen3Config

from draftline_inference.engine.request import StepOutput

END, MASK, VOCABULARY = 256, 257, 258
TEMPLATE = "{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}assistant:"
SHAPE = {
    "vocab_size": VOCABULARY,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 32,
    "max_position_embeddings": 512,
}


def write_target(folder, seed=0, ends=False, family="Llama", dtype=torch.float32, **overrides):
    """A four-layer decoder over bytes. Unless it `ends`, it has no end-of-text token, and so runs to its limit."""
    torch.manual_seed(seed)
    settings = {"num_hidden_layers": 4, "initializer_range": 0.2, "bos_token_id": None}
    config = getattr(transformers, f"{family}Config")(
        **SHAPE | settings | overrides, eos_token_id=END if ends else None
    )
    model = getattr(transformers, f"{family}ForCausalLM")(config)
    for name, parameter in model.named_parameters():
        if name.endswith(("bias", "q_norm.weight", "k_norm.weight")):  # they start at 0 or 1, which would hide them
            parameter.data += 0.3 * torch.randn_like(parameter)
    model.to(dtype).save_pretrained(folder)
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({character: token for token, character in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(["<end>", "<mask>"])
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text(json.dumps({"chat_template": TEMPLATE}))
    return folder


def write_drafter(folder, dflash=None, kind=None, **overrides):
    """Every weight is random, the gains and convolutions too, so that leaving any of them out shows."""
    from dflash.model import DFlash2DraftModel  # the GPU check uses this module on hosts that lack dflash

    kind = kind or DFlash2DraftModel
    torch.manual_seed(1)
    dflash_config = {
        "block_size": 5,
        "mask_token_id": MASK,
        "target_layer_ids": [0, 2],
        "conv_kernel_size": 3,
        "conv_group_size": 8,
        "selector_rank": 6,
        "selector_top_k": 8,
    } | (dflash or {})
    settings = {"num_hidden_layers": 2, "num_target_layers": 4, "architectures": [kind.__name__]}
    config = Qwen3Config(**SHAPE | settings | overrides, dflash_config=dflash_config)
    weights = {
        name.replace("codebook.weight", "codebook"): torch.randn_like(tensor) * 0.3 + name.endswith("norm.weight")
        for name, tensor in kind(config).state_dict().items()
    }
    config.save_pretrained(folder)
    save_file(weights, folder / "model.safetensors", {"format": "pt"})
    return folder


def run(engine, *requests):
    """Each request's generation and updates, once all have ended."""
    updates = {engine.add(request): [] for request in requests}
    while engine.busy:
        for generation, update in engine.step().items():
            updates[generation].append(update)
    return list(updates.items())


def answers(engine, *requests):
    finished = run(engine, *requests)
    assert all(isinstance(updates[-1], StepOutput) for _, updates in finished)
    return [generation.answer for generation, _ in finished]
