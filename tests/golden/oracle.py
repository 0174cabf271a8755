"""Compare with the real releases, live: `python -m tests.golden.oracle [--seed N] [CASE ...]`."""

import argparse
import json
import os
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from benchmarks import harness
from tests.golden import equivalence
from tests.golden.equivalence import CASES, HERE, UPSTREAM


def ask_oracles(scratch, cases):
    """What each case prints on the release that it is compared with."""
    printed = {}
    for index, oracle in enumerate(sorted({case.oracle for case in cases.values()})):
        own = {name: case for name, case in cases.items() if case.oracle == oracle}
        project = equivalence.write_project(scratch / f"oracle{index}", own)
        if oracle == UPSTREAM:
            equivalence.migrate(project, "--target", "upstream")
        printed |= equivalence.run(project, own, harness.environment(harness.install(oracle)))
    return printed


def legacy_loads_ours(scratch, migrated):
    """Have this library save one checkpoint of each learner, and legacy resume from them."""
    harness.run([sys.executable, migrated / "hand_over.py", "save", scratch])
    legacy = harness.environment(harness.install(equivalence.LEGACY), PYTHONDONTWRITEBYTECODE="1")
    harness.run([sys.executable, HERE / "programs/hand_over.py", "load", scratch], env=legacy)
    print("legacy resumes from our checkpoints")


def record(printed):
    for name, output in printed.items():
        updates = ",\n".join(json.dumps(update) for update in output.pop("updates"))
        text = f'{json.dumps(output)[:-1]}, "updates": [\n{updates}\n]}}\n'
        (HERE / "expected" / f"{name}.json").write_text(text)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"of {', '.join(CASES)}; all by default")
    parser.add_argument("--seed", type=int, help="for every case, in place of its own")
    parser.add_argument("--width", type=int, help="for every case, in place of its own")
    parser.add_argument("--record", action="store_true", help="store what the releases print")
    args = parser.parse_args()
    changes = {key: getattr(args, key) for key in ("seed", "width")}
    changes = {key: value for key, value in changes.items() if value is not None}
    if set(args.cases) - set(CASES):
        parser.error(f"the cases are {', '.join(CASES)}")
    if changes and args.record:
        parser.error("--record stores each case at its own seed and width")
    cases = {name: replace(CASES[name], **changes) for name in args.cases or CASES}

    os.environ["OMP_NUM_THREADS"] = "1"
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        expected = ask_oracles(scratch, cases)
        if args.record:
            record(expected)
            return 0
        project = equivalence.write_project(scratch / "migrated", cases)
        equivalence.migrate(project).check_returncode()
        actual = equivalence.run(project, cases)
        found = {n: equivalence.differences(c, actual[n], expected[n]) for n, c in cases.items()}
        for name, lines in found.items():
            print(f"{name} against {cases[name].oracle}: {lines[0] if lines else 'the same'}")
        legacy_loads_ours(scratch, project)
    return int(any(found.values()))


if __name__ == "__main__":
    sys.exit(main())
