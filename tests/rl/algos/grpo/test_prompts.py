import json

import pytest

from tests.rl.algos.grpo.language_models import tiny_tokenizer
from unilab.rl.algos.grpo.language.prompts import (
    PromptError,
    read_rows,
    tokenize_rows,
    unread_variables,
)

ROWS = [
    {"prompt": "é\u2028 1", "answer": "007"},
    {"prompt": [{"role": "user", "content": "hi"}], "level": 2},
]
LINES = [json.dumps(row, ensure_ascii=False) for row in ROWS]


def read(tmp_path, data):
    path = tmp_path / "prompts.jsonl"
    path.write_bytes(data if isinstance(data, bytes) else data.encode())
    return read_rows(path)


@pytest.mark.parametrize(
    "data",
    [
        "\n".join(LINES),
        "\r\n\r\n".join(["", *LINES, " "]),
        "\r".join(LINES),
        "\n".join(LINES).encode("utf-8-sig"),
        b"\n".join(line.encode("utf-8-sig") for line in LINES),
        "\r\n".join(LINES).encode("utf-16"),
        "\n".join(json.dumps(row, indent=2) for row in ROWS),
        json.dumps(ROWS, indent=2),
    ],
)
def test_files_as_people_save_them_give_the_same_rows(tmp_path, data):
    expected = [{"answer": None, "level": None} | row for row in ROWS]
    assert list(read(tmp_path, data).values()) == expected


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (" \n", "holds no prompts"),
        (f'{LINES[0]}\n\n{{"prompt": "a"\n{LINES[1]}', "line 3: not valid JSON"),
        (f"{LINES[0]} {LINES[1]}", "line 1: two rows"),
        ("prompt,answer\na,1", "line 1: not valid JSON"),
        (b"PAR1\x15\x04\xff\xfe\x80", "not UTF-8"),
        ('"a"\n', "line 1: a row must be an object"),
        ('["a"]\n["b"]', "line 1: a row must be an object"),
        ('[{"prompt": "a"}, {"question": "a"}]', "item 2: .* only \\['question'\\]"),
        ('{"prompt": ""}', "must be text"),
        ('{"prompt": 7}', "must be text"),
        ('{"prompt": [{"from": "human", "value": "a"}]}', '"role" and "content"'),
        ('{"prompt": [{"role": "User", "content": "a"}]}', "'User' is no role"),
        ('{"prompt": "a", "completions": []}', "rename the column"),
        ("[" * 100_000, "too deep"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_file_is_refused_with_its_line(tmp_path, data, message):
    with pytest.raises(PromptError, match=message):
        read(tmp_path, data)


def test_text_is_taken_as_it_is_and_messages_through_the_template():
    tokenizer = tiny_tokenizer()
    tokenizer.bos_token, tokenizer.add_bos_token = "<end>", True
    rows = {"a": {"prompt": "12"}, "b": ROWS[1], "c": {"prompt": "<end>12"}}
    prompts = tokenize_rows(rows, tokenizer, 10, 3)
    assert [tokenizer.decode(p.tokens) for p in prompts] == ["<end>12", "u:hi\na:", "<end>12"]
    with pytest.raises(PromptError, match=r"b: the prompt is too long\. Its 7 tokens"):
        tokenize_rows(rows, tokenizer, 10, 4)
    tokenizer.chat_template += "{{ opening }}"
    assert tokenize_rows(rows, tokenizer, 10, 1, {"opening": "ok"})[1].text == "u:hi\na:ok"
    tokenizer.chat_template = None
    with pytest.raises(PromptError, match="b: this model has no chat template"):
        tokenize_rows(rows, tokenizer, 10, 3)


def test_the_model_may_continue_an_answer_that_the_prompt_begins():
    rows = {"a": {"prompt": [*ROWS[1]["prompt"], {"role": "assistant", "content": "so"}]}}
    (prompt,) = tokenize_rows(rows, tiny_tokenizer(), None, 1, {"continue_final_message": True})
    assert prompt.text == "u:hi\na:so"


def test_variables_that_no_template_reads_are_found():
    tokenizer = tiny_tokenizer()
    tokenizer.chat_template += "{{ opening }}"
    text, chat = tokenize_rows(dict(zip("ab", ROWS, strict=True)), tokenizer, None, 1)
    given = {"opening": "a", "open": "a", "tools": [], "continue_final_message": False}
    assert unread_variables(given, [text, chat], tokenizer) == ["open", "tools"]
    assert unread_variables(given, [text], tokenizer) == list(given)
    assert not unread_variables({"chat_template": "{{ open }}", "open": "a"}, [chat], tokenizer)
