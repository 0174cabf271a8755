"""Read a file of prompts, and turn each into tokens."""

import json
import os
import re
import reprlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from unilab.rl.contracts.errors import UnilabError

_HINT = 'Each line is a JSON object, such as {"prompt": "2+2=", "answer": "4"}'
_RESERVED = ("prompts", "completions", "completion_ids")
# transformers acts on these itself.
_TEMPLATE_OPTIONS = ("chat_template", "continue_final_message")


class PromptError(UnilabError, ValueError):
    """Prompts that cannot be read, or that the model cannot take."""


@dataclass(frozen=True)
class Prompt:
    """One row. `prompt` is text or chat messages, `text` is that after the chat template, and
    `place` says where the row came from."""

    prompt: str | list[dict[str, Any]]
    columns: dict[str, Any]
    text: str
    tokens: list[int]
    place: str


def read_rows(path: str | Path) -> dict[str, dict[str, Any]]:
    """The checked rows of a JSON Lines file or a JSON array, by place. All get the same columns."""
    try:
        data = Path(os.path.expanduser(path)).read_bytes()
        text = data.decode(json.detect_encoding(data))
    except OSError as error:
        raise PromptError(f"cannot read the prompts in {path}: {error.strerror}") from None
    except UnicodeError:
        raise PromptError(f"{path} is not UTF-8 or UTF-16 text. {_HINT}") from None
    rows = dict(_parse(text, path))
    if not rows:
        raise PromptError(f"{path} holds no prompts. {_HINT}")
    for place, row in rows.items():
        _check(row, place)
    blank = dict.fromkeys(name for row in rows.values() for name in row)
    return {place: blank | row for place, row in rows.items()}


def tokenize_rows(
    rows: Mapping[str, Mapping[str, Any]],
    tokenizer: Any,
    context: int | None,
    new_tokens: int,
    variables: Mapping[str, Any] | None = None,
) -> list[Prompt]:
    """Refuses a prompt that leaves no room for `new_tokens`: cutting it would change the task.

    `variables` are for the chat template.
    """
    texts = [_text(row["prompt"], tokenizer, place, variables or {}) for place, row in rows.items()]
    # A chat template writes its own special tokens, and so may the author of a text.
    is_complete = [
        not isinstance(row["prompt"], str) or text.startswith(tokenizer.bos_token or ())
        for row, text in zip(rows.values(), texts, strict=True)
    ]
    encoded: dict[bool, Iterator[list[int]]] = {}
    for kind in set(is_complete):
        chosen = [text for text, own in zip(texts, is_complete, strict=True) if own == kind]
        encoded[kind] = iter(
            tokenizer(chosen, add_special_tokens=not kind, verbose=False).input_ids
        )
    prompts = []
    for (place, row), text, kind in zip(rows.items(), texts, is_complete, strict=True):
        tokens = next(encoded[kind])
        if not tokens:
            raise PromptError(f"{place}: the tokenizer makes no tokens of this prompt")
        if context and len(tokens) + new_tokens > context:
            raise PromptError(
                f"{place}: the prompt is too long. Its {len(tokens)} tokens and "
                f"rollout.max_new_tokens={new_tokens} pass the model's context of {context}"
            )
        columns = {name: value for name, value in row.items() if name != "prompt"}
        prompts.append(Prompt(row["prompt"], columns, text, tokens, place))
    return prompts


def unread_variables(
    variables: Mapping[str, Any], prompts: Sequence[Prompt], tokenizer: Any
) -> list[str]:
    """Those that changed no prompt, because a template passes over a name that it does not know."""
    if not variables or all(isinstance(prompt.prompt, str) for prompt in prompts):
        return list(variables)
    template = tokenizer.get_chat_template(variables.get("chat_template"), variables.get("tools"))
    read = {*re.findall(r"\w+", template), *_TEMPLATE_OPTIONS}
    return [name for name in variables if name not in read]


def _parse(text: str, path: str | Path) -> Iterator[tuple[str, Any]]:
    """JSON values with white space between them, which also admits rows that span lines."""
    decoder, blank = json.JSONDecoder(), re.compile(r"[\s\ufeff]*")
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    line, start, end = 1, 0, 0
    while (following := blank.match(text, end).end()) < len(text):  # type: ignore[union-attr]
        line, start, previous = line + text.count("\n", start, following), following, line
        try:
            value, end = decoder.raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            cause = getattr(error, "msg", "it is too deep or too large")
            where = getattr(error, "lineno", line) if text[start] == "[" else line
            raise PromptError(f"{path}, line {where}: not valid JSON ({cause}). {_HINT}") from None
        if not isinstance(value, list):
            if start and line == previous and text[:start].strip():
                raise PromptError(f"{path}, line {line}: two rows share the line. {_HINT}")
            yield f"{path}, line {line}", value
        elif text[:start].strip() or text[end:].strip():
            raise PromptError(f"{path}, line {line}: a row must be an object. {_HINT}")
        else:
            yield from ((f"{path}, item {at}", row) for at, row in enumerate(value, 1))


def _check(row: Any, place: str) -> None:
    if not isinstance(row, dict):
        raise PromptError(f"{place}: a row must be an object. {_HINT}")
    if "prompt" not in row:
        raise PromptError(f'{place}: the row has no "prompt", only {reprlib.repr(list(row))}')
    if taken := [name for name in _RESERVED if name in row]:
        raise PromptError(f"{place}: rename the column {taken[0]!r}, a reward's own argument")
    prompt = row["prompt"]
    if not prompt or not (isinstance(prompt, str) or _is_chat(prompt)):
        raise PromptError(
            f'{place}: "prompt" must be text, or a list of messages with "role" and "content", '
            f"not {reprlib.repr(prompt)}"
        )
    for message in [] if isinstance(prompt, str) else prompt:
        # A template would drop such a message, or show the model a role that it never saw.
        if not re.fullmatch("[a-z_]+", message["role"]):
            raise PromptError(f"{place}: {message['role']!r} is no role, such as 'user'")


def _is_chat(prompt: Any) -> bool:
    return isinstance(prompt, Sequence) and all(
        isinstance(message, dict)
        and isinstance(message.get("role"), str)
        and (isinstance(message.get("content"), str) or "tool_calls" in message)
        for message in prompt
    )


def _text(prompt: Any, tokenizer: Any, place: str, variables: Mapping[str, Any]) -> str:
    if not isinstance(prompt, str):
        if not tokenizer.chat_template:
            raise PromptError(f"{place}: this model has no chat template, so give prompts as text")
        opens_a_turn = not variables.get("continue_final_message")
        options = {"add_generation_prompt": opens_a_turn, **variables}
        try:
            prompt = tokenizer.apply_chat_template(prompt, tokenize=False, **options)
        except Exception as error:  # A template can raise anything.
            raise PromptError(f"{place}: the model's chat template refuses it: {error}") from None
    if re.search("[\ud800-\udfff]", prompt):
        raise PromptError(f"{place}: the prompt holds half of a Unicode character")
    return prompt
