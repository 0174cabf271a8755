"""A checkable reward: whether the last number in the answer is the right one."""

import re


def score(completions, answer, **_):
    numbers = [re.findall(r"\d+", completion[0]["content"]) for completion in completions]
    return [float(found[-1:] == [right]) for found, right in zip(numbers, answer, strict=True)]
