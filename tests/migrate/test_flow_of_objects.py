"""Where an object, a class or a keyword takes a detour, the line marked `# ?` is reported."""

import pytest

from tests.migrate.support import migrate_by

RULES = """
name = "lib"
move = [{ old = "shapes.flat.Star", new = "shapes.solid.Comet" }]
rename_member = [{ class = "shapes.Box", old = "size", new = "extent" }]
rename_keyword = [
    { function = "shapes.Pen", old = "colour", new = "paint" },
    { function = "shapes.Pen.draw", old = "n_lines", new = "lines" },
]
"""
HEAD = "from shapes import Box, Pen, flat\nclass Bag:\n    size = 7\n"
SHELF = "class Shelf:\n    def __init__(self): self.items = [Box()]\n"
SIZES = "    def sizes(self): return [each.size for each in self.items]  # ?\n"
KINDS = "class Job:\n    kind = KIND\n    def go(self): self.kind(USE  # ?\n"
CASES = {
    "a subclass's class attribute": KINDS.replace("KIND", "Pen").replace("USE", "colour=1)")
    + "class Other(Job):\n    kind = Bag",
    "its instance's member": KINDS.replace("KIND", "Box").replace("USE", ").size")
    + "class Other(Job):\n    kind = Bag",
    "a subclass's object": "class Job:\n    def __init__(self): self.pen = Pen()\n"
    "    def go(self): self.pen.draw(n_lines=1)  # ?\n"
    "class Other(Job):\n    def __init__(self): self.pen = Bag()",
    "a dataclass's default": "@dataclass\nclass Job:\n    kind: type = Pen\n"
    "Job(kind=Bag).kind(colour=1)  # ?",
    "a list that is filled from outside": SHELF + SIZES + "Shelf().items.append(Bag())",
    "a list that a function fills": "def fill(items): items.append(Bag())\n"
    "boxes = [Box()]\nfill(boxes)\nboxes[0].size  # ?",
    "one with too many uses to follow": "def fill(items): items.append(Bag())\nboxes = [Box()]\n"
    + "len(boxes)\n" * 600
    + "fill(boxes)\nboxes[0].size  # ?",
    "setdefault": "boxes = {1: Box()}\nboxes.setdefault(2, Bag())\nboxes[key].size  # ?",
    "update": "boxes = {'a': Box()}\nboxes.update(b=Bag())\nboxes[key].size  # ?",
    "a registry": "PENS = {'a': Pen}\nPENS['a'](colour=1)  # ?",
    "its get": "PENS = {'a': Pen}\nPENS.get('a')(colour=1)  # ?",
    "a registry with a factory": "KINDS = {'a': Box, 'b': lambda: Bag()}\nKINDS['b']().size  # ?",
    "one that makes the class": "KINDS = {'a': Bag, 'b': lambda: Box()}\nKINDS['b']().size  # ?",
    "a class or something else": "(Box if flag else load())().size  # ?",
    "an index or a slice": "def pick(xs: list[Box], at: int | slice): xs[at].size  # ?",
    "stored keywords": "class Job:\n    def __init__(self, **given): self.given = given\n"
    "    def go(self): Pen().draw(**self.given)\nJob(n_lines=3)  # ?",
    "a dataclass as keywords": "@dataclass\nclass Style:\n    n_lines: int = 4\n"
    "given = asdict(Style())\nPen().draw(**given)  # ?",
    "a TypedDict as keywords": "class Style(TypedDict):\n    colour: int\n"
    "def style() -> Style: ...\nPen(**style())  # ?",
    "flags as keywords": "parser.add_argument('--colour')\nPen(**vars(parser.parse_args()))  # ?",
    "fields as keywords": "def log(size=None, **rest): ...  # ?\nlog(**vars(Box()))",
    "a module's dict": "arch = 'Star'\nflat.__dict__[arch]  # ?",
    "a module and a name apart": "LAZY = ('shapes.flat', 'Star')  # ?",
}


def run(tmp_path, files, *args):
    """Returns the files afterwards, and the lines that are reported."""
    outcome = migrate_by(RULES, tmp_path, files, *args)
    asked = (each for each in outcome.findings if each["kind"] == "manual")
    return outcome.files, [files[f["path"]].split("\n")[f["line"] - 1] for f in asked]


def marked(files):
    return [line for text in files.values() for line in text.split("\n") if line.endswith("# ?")]


@pytest.mark.parametrize("case", CASES)
def test_the_detour_is_reported_and_nothing_is_edited(case, tmp_path):
    files = {"a.py": HEAD + CASES[case]}

    assert run(tmp_path, files) == (files, marked(files))


DECORATED = "def wrap(f):\n    def inner(): return RESULT\n    return inner\n@wrap\n"
DECORATED += "def new() -> Box: ...\nnew().size"


@pytest.mark.parametrize(
    "text",
    [
        "boxes = [Box()]\nrow = list(boxes)\nrow.append('total')\nboxes[0].size",
        "class Log:\n    def add(self): self.items.append('x')\n" + SHELF + SIZES,
        DECORATED.replace("RESULT", "asyncio.wait_for(f(), 5)"),
        DECORATED.replace("RESULT", "cache.setdefault(1, f())"),
        "def on(hook):\n    def wrap(f):\n        hook(f)\n        return f\n    return wrap\n"
        "@on(print)\ndef new() -> Box: ...\nnew().size",
        "parser.add_argument('--colour', dest='paint')\nPen(**vars(args))\nBox().size",
        "system('ls', '--colour')\nPen(**vars(args))\nBox().size",
    ],
)
def test_what_only_looks_like_a_detour_is_edited(text, tmp_path):
    after = {"a.py": HEAD + text.replace(".size", ".extent")}

    assert run(tmp_path, {"a.py": HEAD + text}) == (after, [])


def test_a_registry_that_another_file_fills_is_reported(tmp_path):
    files = {
        "pens.py": HEAD + "PENS = {'a': Pen}\ndef new(name): PENS[name](colour=1)  # ?",
        "more.py": "import pens\npens.PENS['b'] = pens.Bag",
    }

    assert run(tmp_path, files) == (files, marked(files))


@pytest.mark.parametrize(
    ("entered", "member"), [("Bag()", "size"), ("self", "extent"), ("Box()", "extent")]
)
def test_with_gives_what_enter_returns(entered, member, tmp_path):
    text = f"{HEAD}class Crate(Box):\n    def __enter__(self): return {entered}\n"
    text += "with Crate() as it: it."

    assert run(tmp_path, {"a.py": text + "size"}) == ({"a.py": text + member}, [])


def test_a_stand_in_for_the_class_is_reported(tmp_path):
    text = f"{HEAD}def area(box: Box): return box.size\n"
    text += "area(SimpleNamespace(size=3))  # ?\nprint(SimpleNamespace(size=3))"
    files, after = {"a.py": text}, {"a.py": text.replace("box.size", "box.extent")}

    assert run(tmp_path, files) == (after, marked(files))


@pytest.mark.parametrize("path", ["user.flat", "user.flat.Star"])
def test_a_patch_through_the_importing_module_is_reported(path, tmp_path):
    files = {"user.py": "from shapes import flat  # ?\nflat.Star()", "test.py": f"patch('{path}')"}

    assert run(tmp_path, files)[1] == marked(files)


SAMPLES = "from slime.utils.types import Sample\n"
GROUP_ID = "--assume", "slime==0.3.0"


def test_a_typed_dict_of_train_data_is_renamed_on_both_sides(tmp_path):
    text = f"{SAMPLES}class Batch(TypedDict):\n    tokens: list\n    rollout_ids: list\n"
    text += "def convert(samples): Batch(tokens=[], rollout_ids=[s.rollout_id for s in samples])"

    assert run(tmp_path, {"a.py": text}, *GROUP_ID) == (
        {"a.py": text.replace("rollout_id", "group_id")},
        [],
    )


@pytest.mark.parametrize(
    "text",
    [
        "def loss(tokens, rollout_ids=None, **rest): ...  # ?\n"
        "def step(samples): loss(**{'tokens': [], 'rollout_ids': [s.rollout_id for s in samples]})",
        "def log(rollout_id=None, **rest): ...  # ?\nlog(**Sample().to_dict())",
        "for key, value in Sample().to_dict().items():\n    if key != 'rollout_id': ...  # ?",
        "def load(rows):\n    for row in rows:\n        row['rollout_id'] = 4  # ?\n"
        "    return [Sample.from_dict(each) for each in rows]",
    ],
)
def test_what_meets_a_renamed_key_by_its_name_is_reported(text, tmp_path):
    files = {"a.py": SAMPLES + text}

    assert run(tmp_path, files, *GROUP_ID)[1] == marked(files)
