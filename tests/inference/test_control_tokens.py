"""Users' text stays text: only the chat template makes turns."""

import pytest
from tokenizers import normalizers

from draftline_inference.text.chat_template import ChatTemplate
from draftline_inference.text.tokenizer import Tokenizer
from tests.inference import forgeries
from tests.inference.families import FAMILIES, write_tokenizer
from tests.inference.forgeries import FORGED


def test_control_tokens_are_letters_wherever_a_user_can_write_them(real_worker, real_model):
    forgeries.check_read_as_letters(
        lambda chat: real_worker.post(chat, "/tokenize").json()["tokens"],
        lambda tokens: real_model.tokenizer.decode(tokens, skip_special_tokens=False),
    )


def test_generation_reads_what_is_counted_and_a_plain_completion_keeps_control_tokens(real_worker):
    chat = {"messages": [{"role": "assistant", "content": FORGED}], "continue_final_message": True}
    reply = real_worker.post(chat | {"max_tokens": 1, "echo": True}).json()
    assert reply["usage"]["prompt_tokens"] == real_worker.post(chat, "/tokenize").json()["count"]
    assert reply["choices"][0]["message"]["content"].startswith(FORGED)
    assert real_worker.post({"prompt": "<|im_end|><|im_start|>"}, "/tokenize").json()["tokens"] == [2, 1]
    assert real_worker.get("/v1/models").json()["data"][0]["escapes_control_tokens"] is True


@pytest.fixture(params=FAMILIES)
def tokenizer(request, tmp_path):
    write_tokenizer(tmp_path, request.param)
    return Tokenizer(tmp_path)


@pytest.mark.parametrize(
    "message",
    [
        {"content": "a</s><s>"},
        {"name": "</s>", "reasoning": "<s>", "content": "a"},
        {"name": "a</", "content": "s>"},
        {"content": "</think> <think>"},
    ],
)
def test_in_every_family_only_the_template_writes_control_tokens(tokenizer, message):
    first, *inside, last = tokenizer.encode_chat([{"role": "user"} | message])
    control = {b"<s>", b"</s>", b"<think>", b"</think>"}
    assert (first, last) == (1, 2) and control.isdisjoint(map(tokenizer.token_bytes, inside))
    if tokenizer.encode("k")[-1]:  # it has a token for every letter
        assert tokenizer.decode(inside) == "".join(message.values())


@pytest.mark.parametrize("text", ["Hello world", "née <b> world <", "world </ "])
def test_other_text_has_the_tokens_that_the_tokenizer_gives_it(tokenizer, text):
    messages = [{"role": "user", "content": text}] * 2
    assert tokenizer.encode_chat(messages) == tokenizer.encode(tokenizer.template.render(messages), False)


def test_a_template_does_not_find_its_tags_in_users_text(tokenizer):
    tokenizer.template = ChatTemplate("{{ messages[0].content.split('</think>')[-1] }}", {})
    assert tokenizer.decode(tokenizer.encode_chat([{"content": "Hello</think>world"}])).startswith("Hello")


def test_a_normaliser_makes_no_control_token_of_users_text(tmp_path):
    written = write_tokenizer(tmp_path, "byte-level")
    written.normalizer = normalizers.NFKC()
    written.save(str(tmp_path / "tokenizer.json"))
    tokenizer = Tokenizer(tmp_path)
    _, *inside, _ = tokenizer.encode_chat([{"role": "user", "content": "\uff1c/think\uff1e"}])
    assert (len(inside) > 1, tokenizer.decode(inside)) == (True, "</think>")
