"""Rewards for the tiny language model, as a user would write them."""

import os
import signal

calls = 0


def digits(prompts, completions, **columns):
    return [sum(map(str.isdigit, text)) / 6 for text in completions]


def tied_on_most(prompts, completions, **columns):
    """So that some trainer has fewer passes to make than another, or none."""
    return [
        r * (prompt == "a") for prompt, r in zip(prompts, digits(prompts, completions), strict=True)
    ]


def fails_later(prompts, completions, **columns):
    global calls
    calls += 1
    if calls == 3:
        raise KeyError("solution")
    return digits(prompts, completions)


def interrupts(prompts, completions, **columns):
    os.kill(os.getpid(), signal.SIGINT)
    return digits(prompts, completions)
