import json

import pytest

from draftline_inference.errors import InferenceError
from draftline_inference.prompts import read_prompts

TEXTS = ['Say "olá", twice', "What is 2; or 3?"]
EXPECTED = [[{"role": "user", "content": text}] for text in TEXTS]
SHAREGPT = [{"conversations": [{"from": "human", "value": text}, {"from": "gpt", "value": "No."}]} for text in TEXTS]
FILES = {
    "messages.jsonl": "".join(json.dumps({"id": 1, "messages": messages}) + "\n\n" for messages in EXPECTED),
    "prompt.jsonl": "\n".join(json.dumps({"prompt": text}, ensure_ascii=False) for text in TEXTS),
    "jsonl-by-another-name.txt": "\n".join(json.dumps({"prompt": text}) for text in TEXTS),
    "array.json": json.dumps([{"messages": messages} for messages in EXPECTED], indent=2),
    "strings.json": json.dumps(TEXTS),
    "sharegpt.json": json.dumps(SHAREGPT),
    "commas.csv": 'id,prompt\n1,"Say ""olá"", twice"\n,\n2,What is 2; or 3?\n',
    "semicolons.csv": 'My prompts\nPrompt;id\n"Say ""olá"", twice";1\n"What is 2; or 3?";2\n',
    "lines.txt": "\n\n".join(TEXTS),
}


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")])
@pytest.mark.parametrize("name", FILES)
def test_prompts_read_the_same_however_they_were_saved(tmp_path, name, encoding, newline):
    (tmp_path / name).write_text(FILES[name], encoding=encoding, newline=newline)
    assert [prompt.messages for prompt in read_prompts(tmp_path / name)] == EXPECTED


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.jsonl", b'{"prompt": "a"}\n\n{"prompt": "b"\n{"prompt": "c"}', "line 3: this row is not valid JSON"),
        ("a.jsonl", b'{"prompt": "a"}\n{"text": "b"}', "line 2: this row has no `messages`"),
        ("a.jsonl", b'{"prompt": " "}', "line 1: the prompt is empty"),
        ("a.jsonl", b'{"messages": [{"role": "wizard", "content": "a"}]}', "line 1: a message needs a `role`"),
        ("a.jsonl", b'{"prompt": "\\ud800"}', "line 1: a message needs"),
        ("a.json", b'[\n"a",\n7\n]', "line 3: this row has no"),
        ("a.json", b'[\n"a",\n', "never closed"),
        ("a.csv", b"id,text\n1,a\n", "no column is headed `prompt`"),
        ("a.csv", b"id,prompt\n1,a\n2,b, and c\n", "line 3: 3 cells under 2 headings"),
        ("a.txt", b"a\ncaf\xe9\n", "line 2: this is not UTF-8"),
        ("a.txt", b"\n\n", "holds no prompts"),
    ],
)
def test_a_bad_file_is_named_by_its_line(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InferenceError, match=message):
        read_prompts(tmp_path / name)


def test_a_missing_file_is_a_clear_error(tmp_path):
    with pytest.raises(InferenceError, match="No such file"):
        read_prompts(tmp_path / "absent.jsonl")
