from tests.support.calls import HELLO


def test_only_an_answer_that_must_be_kept_whole_is_bounded_in_size(api, worker, monkeypatch):
    monkeypatch.setattr("draftline.gateway.generation.kept_answer.MAX_BYTES", 1000)
    worker.script.tokens, worker.script.seconds_a_chunk = 300, 0.002
    chat, responses = api.sdk().chat.completions, api.sdk().responses
    assert list(chat.create(model="tiny", messages=HELLO, stream=True))[-1].choices[0].finish_reason == "stop"
    assert chat.create(model="tiny", messages=HELLO).choices[0].finish_reason == "length"
    cut = list(responses.create(model="tiny", input=HELLO, stream=True))[-1].response
    assert (cut.status, cut.output_text) == ("incomplete", "word " * cut.usage.output_tokens)
