import json
import random

import pytest

from draftline.core import json_codec
from draftline.core.errors import DraftlineError


def refusal(body):
    with pytest.raises(DraftlineError) as raised:
        json_codec.decode(body, dict)
    return raised.value.param, raised.value.message


def test_values_and_long_numbers_are_limited_but_not_inside_strings():
    many, long = [0] * json_codec.MAX_VALUES, [10**999] * 101
    for values, field, cause in ((many, "enum", "600,000 values"), (long, None, "100,000 digits")):
        param, message = refusal(json.dumps({"model": "a", "enum": values}).encode())
        assert (param, cause in message) == (field, True)
        assert json_codec.decode(json.dumps({"text": json.dumps(values)}).encode(), dict)
    assert json_codec.decode(json.dumps({"enum": many[10:]}).encode(), dict)


@pytest.mark.parametrize("piece_bytes", [4, 5, 7, 16])
def test_where_a_body_is_cut_into_pieces_changes_nothing(monkeypatch, piece_bytes):
    monkeypatch.setattr(json_codec, "_PIECE_BYTES", piece_bytes)
    monkeypatch.setattr(json_codec, "MAX_LONG_DIGITS", 0)  # so that short bodies are searched too
    monkeypatch.setattr(json_codec, "MAX_VALUES", 7)
    rng = random.Random(piece_bytes)
    for _ in range(200):
        texts = ["".join(rng.choices('\\"[{,:é\N{GRINNING FACE}a', k=rng.randrange(9))) for _ in range(6)]
        body, too_many = (json.dumps({"a": texts[:n]}, ensure_ascii=rng.random() < 0.5).encode() for n in (5, 6))
        assert json_codec.decode(body, dict) == {"a": texts[:5]}
        assert "7 values" in refusal(too_many)[1]
        assert json_codec.without_lone_surrogates(body) == body
        assert json_codec.without_lone_surrogates(body[:-3] + rb'\ud83d"]}') == body[:-3] + rb'\ufffd"]}'
        assert refusal(body[:-3] + b'\xc3"]}') == ("a[4]", f"Invalid `a[4]`: byte {len(body) - 3} is not valid UTF-8.")
