"""Writes a BERT embedder or cross-encoder from the Hub as a GGUF file: bert_to_gguf.py MODEL FILE.

Like `to_gguf.py`, it runs in the environment that `install` makes.
"""

import json
import sys
from pathlib import Path

import gguf
from huggingface_hub import snapshot_download
from safetensors.torch import load_file

HEAD = {"pooler.dense": "cls", "classifier": "cls.output"}


def convert(folder, target):
    config = json.loads((folder / "config.json").read_text())
    reranks = config["architectures"] == ["BertForSequenceClassification"]
    writer = gguf.GGUFWriter(target, "bert")
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_layer_norm_eps(config["layer_norm_eps"])
    writer.add_causal_attention(False)
    writer.add_pooling_type(gguf.PoolingType.RANK if reranks else gguf.PoolingType.MEAN)
    add_tokenizer(writer, folder, config)

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.BERT, config["num_hidden_layers"])
    for name, weight in load_file(folder / "model.safetensors").items():
        layer, suffix = name.removeprefix("bert.").rsplit(".", 1)
        if suffix != "position_ids" and (reranks or layer not in HEAD):
            writer.add_tensor(f"{HEAD.get(layer) or names.get_name(layer)}.{suffix}", weight.float().numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def add_tokenizer(writer, folder, config):
    ids = json.loads((folder / "tokenizer.json").read_text())["model"]["vocab"]
    tokens = sorted(ids, key=ids.get)
    special = {token for token in tokens if token[0] + token[-1] == "[]"}

    def spelt(token):  # WordPiece marks the pieces that continue a word, and llama.cpp those that begin one
        return token if token in special else token[2:] if token.startswith("##") else f"\u2581{token}"

    writer.add_tokenizer_model("bert")
    writer.add_token_list([spelt(token) for token in tokens])
    writer.add_token_types([gguf.TokenType.CONTROL if each in special else gguf.TokenType.NORMAL for each in tokens])
    writer.add_token_type_count(config["type_vocab_size"])
    writer.add_eos_token_id(ids["[SEP]"])
    writer.add_add_eos_token(True)
    writer.add_add_sep_token(False)


if __name__ == "__main__":
    model, target = sys.argv[1:]
    files = ["*.json", "vocab.txt", "model.safetensors"]
    convert(Path(snapshot_download(model, allow_patterns=files, ignore_patterns=["onnx/*", "openvino/*"])), target)
