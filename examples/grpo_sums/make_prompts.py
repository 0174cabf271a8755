"""Write train.jsonl and held_out.jsonl: short word problems, with no pair of numbers in both."""

import itertools
import json
import random
from pathlib import Path

QUESTIONS = (
    "A box holds {} pens and a bag holds {} pens. How many pens are there in all?",
    "I had {} coins and found {} more. How many coins do I have now?",
    "There are {} cats and {} dogs. How many animals are there?",
)
HELD_OUT = 200

draw = random.Random(0)
pairs = list(itertools.combinations(range(2, 40), 2))
draw.shuffle(pairs)
for name, part in (("held_out", pairs[:HELD_OUT]), ("train", pairs[HELD_OUT:])):
    with Path(f"{name}.jsonl").open("w") as file:
        for pair in part:
            question = draw.choice(QUESTIONS).format(*draw.sample(pair, 2))
            row = {"prompt": [{"role": "user", "content": question}], "answer": str(sum(pair))}
            print(json.dumps(row), file=file)
