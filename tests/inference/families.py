"""Small trained tokenizers of each family that Llama and Qwen checkpoints come with."""

import json

from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, processors, trainers

FAMILIES = ("byte-level", "llama-2", "metaspace", "unigram", "no-fallback")
SPECIAL = ["<unk>", "<s>", "</s>"]
CORPUS = ['Hello world, hello café <s> </s> 日本語 {"a": 1}\n', "world world Hello"] * 20
TEMPLATE = "{% for m in messages %}<s>{{ m.name }}{{ m.reasoning }}{{ m.content | trim }}</s>{% endfor %}"


def write_tokenizer(folder, family):
    if family == "byte-level":
        tokenizer = Tokenizer(models.BPE())
        tokenizer.normalizer = normalizers.NFC()
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        tokenizer.decoder = decoders.ByteLevel()
        alphabet = pre_tokenizers.ByteLevel.alphabet()
        trainer = trainers.BpeTrainer(special_tokens=SPECIAL, initial_alphabet=alphabet, show_progress=False)
        tokenizer.train_from_iterator(CORPUS, trainer)
    else:
        tokenizer = _sentencepiece(family)
    tokenizer.add_special_tokens(SPECIAL)
    tokenizer.add_tokens(["<think>", "</think>", "<b>", "née"])
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text(json.dumps({"chat_template": TEMPLATE, "eos_token": "</s>"}))
    return tokenizer


def _sentencepiece(family):
    trained = Tokenizer(models.BPE())
    trained.pre_tokenizer = pre_tokenizers.Metaspace()
    trained.train_from_iterator(CORPUS, trainers.BpeTrainer(show_progress=False))
    spec, falls_back = json.loads(trained.to_str())["model"], family != "no-fallback"
    pieces = list(dict.fromkeys([*SPECIAL, *(f"<0x{byte:02X}>" for byte in range(256 * falls_back)), *spec["vocab"]]))
    if family == "unigram":
        model = models.Unigram([(piece, -1.0) for piece in pieces], 0, byte_fallback=True)
    else:
        vocabulary, merges = {piece: token for token, piece in enumerate(pieces)}, list(map(tuple, spec["merges"]))
        model = models.BPE(vocabulary, merges, unk_token="<unk>", byte_fallback=falls_back)
    tokenizer = Tokenizer(model)
    if family == "llama-2":
        tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    else:
        tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1, 0)]
    tokenizer.decoder = decoders.Sequence(steps) if falls_back else decoders.Metaspace(prepend_scheme="first")
    return tokenizer
