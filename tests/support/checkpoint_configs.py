"""Folders that hold only config files, in the shapes of the presets' checkpoints.

They are written from vLLM's recipes and config classes, and are not copies of the published files.
"""

import json

QWEN_VOCABULARY = 248_320


def write(folder, config, **other_files):
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in {"config.json": config, **other_files}.items():
        (folder / name).write_text(json.dumps(content))
    return folder


def qwen(hidden_size=5120, layers=64, **top_level):
    return {
        "architectures": ["Qwen3_5ForConditionalGeneration"],
        "model_type": "qwen3_5",
        "dtype": "bfloat16",
        "text_config": {
            "model_type": "qwen3_5_text",
            "vocab_size": QWEN_VOCABULARY,
            "hidden_size": hidden_size,
            "num_hidden_layers": layers,
            "num_attention_heads": 24,
            "num_key_value_heads": 4,
            "max_position_embeddings": 262_144,
        },
        **top_level,
    }


def deepseek():
    return {
        "architectures": ["DeepseekV41ForCausalLM"],
        "model_type": "deepseek_v41",
        "dtype": "bfloat16",
        "text_config": {
            "vocab_size": 129_280,
            "hidden_size": 5120,
            "num_hidden_layers": 40,
            "num_attention_heads": 64,
            "num_key_value_heads": 1,
            "head_dim": 512,
            "n_routed_experts": 384,
            "max_position_embeddings": 1_048_576,
            "engram_layer_ids": [1, 14],
            "dspark_block_size": 5,
            "dspark_target_layer_ids": [37, 38, 39],
        },
    }


def qwen_embedder():
    return {
        "architectures": ["Qwen3ForCausalLM"],
        "model_type": "qwen3",
        "dtype": "bfloat16",
        "hidden_size": 1024,
        "max_position_embeddings": 32_768,
    }


def bge_reranker():
    return {
        "architectures": ["XLMRobertaForSequenceClassification"],
        "model_type": "xlm-roberta",
        "hidden_size": 1024,
        "num_attention_heads": 16,
        "id2label": {"0": "LABEL_0"},
        "max_position_embeddings": 8194,
        "position_embedding_type": "absolute",
    }


def drafter_for(target, block_size=8, **changes):
    sizes = target["text_config"]
    return {
        "architectures": ["DFlash2DraftModel"],
        "model_type": "qwen3",
        "dtype": "bfloat16",
        "vocab_size": sizes["vocab_size"],
        "hidden_size": sizes["hidden_size"],
        "num_target_layers": sizes["num_hidden_layers"],
        "num_hidden_layers": 5,
        "max_position_embeddings": sizes["max_position_embeddings"],
        "dflash_config": {"block_size": block_size, "mask_token_id": 16, "target_layer_ids": [1, 15, 29]},
        **changes,
    }
