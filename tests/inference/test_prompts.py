import csv
import json

import pytest

from draftline_inference.core.errors import InferenceError
from draftline_inference.prompts.files import read_prompts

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
    "spaced.csv": '"Title" of sheet,"x"\n"prompt" ,"id"\n"Say ""olá"", twice" ,1\n"What is 2; or 3?" , "2" \n',
    "all-quoted.csv": '"id";"prompt"\n"1";"Say ""olá"", twice"\n"2";"What is 2; or 3?"\n',
    "all-quoted.txt": '"id"\t"prompt"\n"1"\t"Say ""olá"", twice"\n"2"\t"What is 2; or 3?"\n',
    "one-column.csv": 'prompt\nSay "olá", twice\n\ufeffprompt\n"What is 2; or 3?"',
    "fenced.csv": '```csv\nprompt\nSay "olá", twice\nWhat is 2; or 3?\n```\n',
    "fenced.jsonl": "\n".join(["~~~", *(json.dumps({"prompt": text}) for text in TEXTS), "~~~"]),
    "excel.txt": 'id\tprompt\n1\t"Say ""olá"", twice"\n2\tWhat is 2; or 3?\n',
    "joined.txt": "\n\ufeff".join(TEXTS),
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
        ("a.jsonl", b'```\n{"prompt": "a", "raw": true, "system": "b"}\n```', "line 2: a `raw` prompt has no"),
        ("a.json", b'[\n"a",\n7\n]', "line 3: this row has no"),
        ("a.json", b'[\n"a",\n', "never closed"),
        ("a.csv", b"id,text\n1,a\n", "no column is headed `prompt`"),
        ("a.csv", b"id,prompt\n1,a\n2,b, and c\n", "line 3: 3 cells under 2 headings"),
        ("a.csv", b'id,prompt\n1,"a\nb"\n2,"unclosed\n3,"c"\n4,d', "line 4: a quote in this row is never closed"),
        ("a.txt", b"a\ncaf\xe9\n", "line 2: this is not UTF-8"),
        ("a.csv", b"Here:\n```csv\nprompt\na\n```\nEnjoy", "line 5: this is a Markdown code fence"),
        ("a.txt", b"\n\n", "holds no prompts"),
    ],
)
def test_a_bad_file_is_named_by_its_line(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InferenceError, match=message):
        read_prompts(tmp_path / name)


@pytest.mark.parametrize(
    ("name", "content"),
    [("a.jsonl", '{"system": "Be brief.", "prompt": "Hi"}'), ("a.csv", "System,prompt\nBe brief.,Hi")],
)
def test_system_beside_a_prompt_is_its_system_message(tmp_path, name, content):
    (tmp_path / name).write_text(content)
    [prompt] = read_prompts(tmp_path / name)
    assert prompt.messages == [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hi"}]


def test_a_missing_file_is_a_clear_error(tmp_path):
    with pytest.raises(InferenceError, match="No such file"):
        read_prompts(tmp_path / "absent.jsonl")


def test_a_cell_keeps_its_own_quotes_and_may_be_long(tmp_path):
    texts = ['"To be" is from which play?', "x" * 200_000]
    (path := tmp_path / "a.tsv").write_text("prompt\tid\n" + "".join(f"{text}\t1\n" for text in texts))
    assert [prompt.messages[0]["content"] for prompt in read_prompts(path)] == texts


def test_a_conversation_keeps_its_system_prompt_and_an_answer_that_is_to_be_continued(tmp_path):
    turns = [{"from": "human", "value": "Hi"}, {"from": "chatgpt", "value": "Well,"}]
    (path := tmp_path / "a.json").write_text(
        json.dumps([{"system": "Be brief", "conversations": turns, "continue_final_message": True}])
    )
    [prompt] = read_prompts(path)
    assert [each["role"] for each in prompt.messages] == ["system", "user", "assistant"]
    assert prompt.fields == {"continue_final_message": True}


@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
@pytest.mark.parametrize("delimiter", ",;\t|")
def test_a_prompt_that_looks_like_a_header_is_not_one(tmp_path, delimiter, quoting):
    texts = ["first", *(f"Define token{each} prompt{each} model" for each in ",;\t|"), "red, green, blue"]
    with (path := tmp_path / "a.csv").open("w", newline="") as file:
        csv.writer(file, delimiter=delimiter, quoting=quoting).writerows([("id", "prompt"), *enumerate(texts)])
    assert [prompt.messages[0]["content"] for prompt in read_prompts(path)] == texts


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("cut.jsonl", '{"prompt": "a"}\n{"messages": [\n{"prompt": "b"}\n{"prompt": "cut sh'),
        ("indented.jsonl", '{\n "prompt": "a"\n}\n{\n "prompt": "x",\n "id": ?\n}\n{\n "prompt": "b"\n}'),
        ("quotes.csv", 'prompt,system\na,\n"To be" means what?,"Be brief, please"\nb,\n'),
        ("cells.csv", "id,prompt\n1,a\n2,one, too many\n3\n4,b\n"),
    ],
)
def test_skipping_passes_over_broken_rows_and_no_others(tmp_path, name, content):
    (path := tmp_path / name).write_text(content)
    assert [prompt.messages[0]["content"] for prompt in read_prompts(path, skips_bad_rows=True)] == ["a", "b"]


@pytest.mark.parametrize(("name", "content"), [("a.json", '["a", {"b, "c"]'), ("a.csv", 'id,prompt\n1,a\n2,"b\n3,c')])
def test_skipping_does_not_guess_where_the_next_row_starts(tmp_path, name, content):
    (path := tmp_path / name).write_text(content)
    with pytest.raises(InferenceError, match="line"):
        read_prompts(path, skips_bad_rows=True)


def test_kept_traffic_is_read_with_all_that_shaped_its_prompt(tmp_path):
    call = {"id": "c1", "type": "function", "function": {"name": "clock", "arguments": "{}"}}
    messages = [
        {"role": "user", "content": "The time?", "name": "buyer"},
        {"role": "assistant", "content": "", "reasoning_content": "Ask the clock.", "tool_calls": [call]},
        {"role": "tool", "content": "noon", "tool_call_id": "c1"},
    ]
    rows = [{"messages": messages}, {"prompt": [1, 2, 3], "raw": True}]
    (path := tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, rows)))
    chat, tokens = read_prompts(path)
    assert (chat.messages, tokens.messages, tokens.fields) == (messages, [], {"prompt": [1, 2, 3]})
