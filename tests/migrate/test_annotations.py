"""An annotation is believed, unless the project is seen to give the place something else."""

from functools import partial

import pytest

from tests.migrate.support import migrate

RULES = """
name = "shapes-2"
rename_member = [{ class = "shapes.Box", old = "size", new = "extent" }]
rename_keyword = [
    { function = "shapes.Box.draw", old = "colour", new = "paint" },
    { function = "shapes.Box", old = "tint", new = "hue" },
]
removed = [{ name = "shapes.Box.melt" }]
"""
SHAPES = "from shapes import Box\nfrom torch.nn import Module\n"
SAMPLES = "from slime.utils.types import Sample as Box\n"
BAG = """class Bag:
    size: int
    rollout_id: int
    def draw(self, colour): ...
    def melt(self): ...
"""
#: By use: the rule, its imports, and the use once it is migrated.
USES = {
    ".size": ("shapes-2", SHAPES, ".extent"),
    ".draw(colour=1)": ("shapes-2", SHAPES, ".draw(paint=1)"),
    ".melt()": ("shapes-2", SHAPES, None),
    ".rollout_id": ("group-id", SAMPLES, ".group_id"),
}
#: In each, a place that is annotated with DECLARED gets a GIVEN, and the last line uses it.
PLACES = {
    "a parameter": "def main(): use(GIVEN())\ndef use(x: DECLARED): xUSE",
    "one passed on": "def main(): on(GIVEN())\ndef on(y: DECLARED): use(y)\n"
    "def use(x: DECLARED): xUSE",
    "a list": "def main(): use([GIVEN()])\ndef use(xs: list[DECLARED]): xs[0]USE",
    "a dict": "def main(): use({'a': GIVEN()})\ndef use(xs: dict[str, DECLARED]): xs['a']USE",
    "a sequence": "class Row:\n    def __getitem__(self, at): return GIVEN()\n"
    "def main(): use(Row())\ndef use(xs: list[DECLARED]): xs[0]USE",
    "a star": "def main(): use(1, GIVEN())\ndef use(n, *xs: DECLARED): xs[0]USE",
    "two stars": "def main(): use(n=1, x=GIVEN())\ndef use(n, **xs: DECLARED): xs[key]USE",
    "a variable": "x: DECLARED = GIVEN()\nxUSE",
    "one declared first": "x: DECLARED\nx = GIVEN()\nxUSE",
    "a result": "def new() -> DECLARED: return GIVEN()\nnew()USE",
    "a cast": "from typing import cast\ncast(DECLARED, GIVEN())USE",
    "a dataclass": "@dataclass\nclass Shelf:\n    n: int\n    x: DECLARED\nShelf(1, GIVEN()).xUSE",
    "its keyword": "@dataclass\nclass Shelf:\n    x: DECLARED\nShelf(x=GIVEN()).xUSE",
    "a field set outside": "class Shelf:\n    x: DECLARED\ns = Shelf()\ns.x = GIVEN()\ns.xUSE",
    "a field": "class Shelf:\n    x: DECLARED\n    def fill(self): self.x = GIVEN()\nShelf().xUSE",
}


def program(place, use, declared, given):
    text = PLACES[place].replace("DECLARED", declared).replace("GIVEN", given)
    return USES[use][1] + BAG + text.replace("USE", use)


def run(tmp_path, use, text):
    """Returns the text afterwards, and the lines that are reported."""
    (tmp_path / "shapes.toml").write_text(RULES)
    options = "--rules", tmp_path / "shapes.toml", "--assume", "slime==0.3.0"
    outcome = migrate(tmp_path / "project", {"a.py": text}, "--select", USES[use][0], *options)
    return outcome.files["a.py"], [f["line"] for f in outcome.findings if f["kind"] == "manual"]


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize(("declared", "given"), [("Bag", "Box"), ("Box", "Bag")])
def test_an_annotation_that_is_contradicted_is_reported(declared, given, place, use, tmp_path):
    text = program(place, use, declared, given)

    assert run(tmp_path, use, text) == (text, [len(text.splitlines())])


def check_only_agreement_is_edited(tmp_path, use, write):
    """`write(declared, given)` gives a program whose last line has the use."""
    for declared, given in ("Bag", "Box"), ("Box", "Bag"):
        text = write(declared, given)
        assert run(tmp_path, use, text) == (text, [len(text.splitlines())])

    text = write("Box", "Box")
    assert run(tmp_path, use, text) == (text.replace(use, USES[use][2]), [])


#: A step from one annotated place to the next, what fills the first, and the use of the last.
CHAINS = {
    "parameters": ("def f{n}(x: DECLARED): f{m}(x)", "f0(GIVEN())", "def f{n}(x: DECLARED): xUSE"),
    "results": (
        "def f{m}() -> DECLARED: return f{n}()",
        "def f0() -> DECLARED: return GIVEN()",
        "f{n}()USE",
    ),
    "lists": (
        "def f{n}(xs: list[DECLARED]): f{m}([x for x in xs])",
        "f0([GIVEN()])",
        "def f{n}(xs: list[DECLARED]): xs[0]USE",
    ),
    "dicts of tuples": (
        "def f{n}(xs: dict[int, tuple[int, DECLARED]]): f{m}(xs)",
        "f0({0: (1, GIVEN())})",
        "def f{n}(xs: dict[int, tuple[int, DECLARED]]): [x for _, x in xs.values()][0]USE",
    ),
    "a cycle": (
        "def f{n}(x: DECLARED): f{m}(x); f0(x)",
        "f1(GIVEN())",
        "def f{n}(x: DECLARED): xUSE",
    ),
}


def chain(kind, length, use, declared, given):
    step, start, end = CHAINS[kind]
    steps = [step.format(n=n, m=n + 1) for n in range(length)]
    text = "\n".join([*steps, start, end.format(n=length)])
    text = text.replace("DECLARED", declared).replace("GIVEN", given)
    return USES[use][1] + BAG + text.replace("USE", use)


@pytest.mark.parametrize("use", [".size", ".draw(colour=1)", ".rollout_id"])
@pytest.mark.parametrize(("kind", "length"), [*((kind, 4) for kind in CHAINS), ("parameters", 200)])
def test_a_contradiction_is_found_behind_any_number_of_annotations(kind, length, use, tmp_path):
    check_only_agreement_is_edited(tmp_path, use, partial(chain, kind, length, use))


@pytest.mark.parametrize("use", [".size", ".draw(colour=1)", ".rollout_id"])
@pytest.mark.parametrize("namesake", [BAG, ""], ids=["namesake", "none"])
def test_an_annotation_too_far_to_check_decides_only_with_no_namesake(namesake, use, tmp_path):
    steps = "".join(f"def f{n}(x): f{n + 1}(x)\n" for n in range(200))
    text = f"{USES[use][1]}{namesake}f0(Bag())\n{steps}def f200(x: Box): x{use}"
    expected = (
        (text, [len(text.splitlines())]) if namesake else (text.replace(use, USES[use][2]), [])
    )

    assert run(tmp_path, use, text) == expected


#: A Shelf is annotated, and a Rack is what comes. These take the member from it.
HOLDERS = {
    "a field": ("def __init__(self): self.x = KIND()", "shelf.xUSE"),
    "an annotated field": ("x: KIND", "shelf.xUSE"),
    "getattr": ("x: KIND", "getattr(shelf, 'x')USE"),
    "a property": ("@property\n    def x(self): return KIND()", "shelf.xUSE"),
    "a method": ("def x(self) -> KIND: ...", "shelf.x()USE"),
    "a list": ("xs: list[KIND]", "shelf.xs[0]USE"),
    "a dict's keys": ("def xs(self) -> dict[KIND, int]: ...", "[*shelf.xs()][0]USE"),
    "a tuple": ("xs: tuple[Bag, KIND, Box]", "shelf.xs[1]USE"),
    "a class": ("kind = KIND", "shelf.kind()USE"),
    "a chain of them": ("x: KIND\n    up: 'OWNER'", "shelf.up.up.up.xUSE"),
    "a context": ("x: KIND", "with shelf as entered: entered.xUSE"),
    "a copy": ("x: KIND", "shelf.copy().xUSE"),
}


def holders(way, length, use, declared, given):
    member, taking = HOLDERS[way]
    text = USES[use][1] + BAG
    for owner, kind in ("Shelf", declared), ("Rack", given):
        text += f"class {owner}:\n    {member}\n".replace("KIND", kind).replace("OWNER", owner)
    text += "".join(f"def f{n}(shelf: Shelf): f{n + 1}(shelf)\n" for n in range(length))
    return f"{text}f0(Rack())\ndef f{length}(shelf: Shelf):\n    {taking}".replace("USE", use)


@pytest.mark.parametrize("use", [".size", ".rollout_id"])
@pytest.mark.parametrize("length", [0, 5])
@pytest.mark.parametrize("way", HOLDERS)
def test_a_holder_of_another_class_is_found_behind_any_number(way, length, use, tmp_path):
    check_only_agreement_is_edited(tmp_path, use, partial(holders, way, length, use))


def test_a_holder_that_is_too_far_to_check_is_reported(tmp_path):
    text = holders("a field", 200, ".size", "Box", "Bag").replace(": Shelf): f", "): f")

    assert run(tmp_path, ".size", text) == (text, [len(text.splitlines())])


@pytest.mark.parametrize(
    ("member", "giving"),
    [
        ("def put(self, x: DECLARED): xUSE", "shelf.put(GIVEN())"),
        ("def put(self, xs: list[DECLARED]): xs[0]USE", "shelf.put([GIVEN()])"),
        ("x: DECLARED\n    def use(self): self.xUSE", "shelf.x = GIVEN()"),
    ],
)
@pytest.mark.parametrize(("declared", "given"), [("Bag", "Box"), ("Box", "Bag")])
def test_what_is_given_to_a_holder_of_another_class_counts(
    member, giving, declared, given, tmp_path
):
    text = f"{SHAPES}{BAG}class Shelf:\n    def put(self, x): ...\n"
    text += f"def fill(shelf: Shelf): {giving}\ndef main(): fill(Rack())\nclass Rack:\n    {member}"
    text = text.replace("DECLARED", declared).replace("GIVEN", given).replace("USE", ".size")

    assert run(tmp_path, ".size", text) == (text, [len(text.splitlines())])


def test_an_object_that_is_given_for_a_list_is_reported(tmp_path):
    text = f"{SHAPES}def main(): use(Box())\ndef use(xs: list[Box]):\n"
    text += "    if not isinstance(xs, list): xs.size"

    assert run(tmp_path, ".size", text) == (text, [5])


def test_each_place_of_a_tuple_is_checked_by_itself(tmp_path):
    text = f"{SHAPES}{BAG}class Sack(Bag): ...\ndef main(): use(GIVEN)\n"
    text += "def use(pair: tuple[Bag, Box]): pair[1].size"
    swapped, right = (text.replace("GIVEN", each) for each in ("(Box(), Bag())", "(Sack(), Box())"))

    assert run(tmp_path, ".size", swapped) == (swapped, [len(text.splitlines())])
    assert run(tmp_path, ".size", right) == (right.replace("].size", "].extent"), [])


def test_what_a_holder_is_given_casts_no_doubt_on_its_items(tmp_path):
    text = f"{SHAPES}{BAG}class Sack(Bag): ...\ndef main(): on(Sack())\n"
    text += "def on(bag: Bag): use(bag[0])\ndef use(x: Box): x.size"

    assert run(tmp_path, ".size", text) == (text.replace("x.size", "x.extent"), [])


@pytest.mark.parametrize("place", PLACES)
def test_a_member_behind_a_supertype_is_reported(place, tmp_path):
    text = program(place, ".size", "Module", "Box")

    assert run(tmp_path, ".size", text) == (text, [len(text.splitlines())])


@pytest.mark.parametrize("use", [use for use in USES if USES[use][2]])
@pytest.mark.parametrize(
    ("declared", "given", "is_edited"),
    [("Box", "Box", True), ("Box", "load", True), ("Bag", "Bag", False), ("Bag", "load", False)],
)
def test_any_other_annotation_decides(declared, given, is_edited, use, tmp_path):
    text = program("a parameter", use, declared, given)
    expected = text.replace(use, USES[use][2]) if is_edited else text

    assert run(tmp_path, use, text) == (expected, [])


@pytest.mark.parametrize("use", [".draw(colour=1)", ".melt()"])
@pytest.mark.parametrize("other", ["Bag", "Crate"])
def test_one_class_with_its_own_method_does_not_hide_the_librarys(other, use, tmp_path):
    crate = "class Crate(Box):\n    def draw(self, colour): ...\n    def melt(self): ...\n"
    text = f"{SHAPES}{BAG}{crate}(Box() if flag else {other}()){use}"

    after, lines = run(tmp_path, use, text)

    assert after == text
    assert len(text.splitlines()) in lines


@pytest.mark.parametrize(("declared", "given"), [("Bag", "Box"), ("Box", "Bag")])
def test_a_class_that_contradicts_its_annotation_is_reported(declared, given, tmp_path):
    text = f"{SHAPES}{BAG}def main(): new({given})\ndef new(kind: type[{declared}]): kind(tint=1)"

    assert run(tmp_path, ".size", text) == (text, [len(text.splitlines())])


@pytest.mark.parametrize(
    "borrowing",
    ["Crate.use(OTHER())", "class Tub(OTHER): use = Crate.use", "OTHER.use = Crate.use"],
)
@pytest.mark.parametrize(("base", "other"), [("Bag", "Box"), ("Box", "Bag")])
@pytest.mark.parametrize("use", [".size", ".rollout_id"])
def test_a_method_that_another_class_borrows_is_reported(use, base, other, borrowing, tmp_path):
    text = f"{USES[use][1]}{BAG}def main():\n    {borrowing.replace('OTHER', other)}\n"
    text += f"class Crate({base}):\n    def use(self): self{use}"

    after, lines = run(tmp_path, use, text)

    assert after == text
    assert len(text.splitlines()) in lines


@pytest.mark.parametrize("use", [".size", ".rollout_id"])
def test_a_method_that_a_subclass_calls_by_its_class_is_edited(use, tmp_path):
    text = f"{USES[use][1]}{BAG}class Crate(Box):\n    def use(self): self{use}\n"
    text += "class Tub(Crate):\n    def use(self): Crate.use(self)"

    assert run(tmp_path, use, text) == (text.replace(use, USES[use][2]), [])


def test_a_keyword_of_a_protocols_method_is_reported(tmp_path):
    text = (
        f"{SHAPES}import typing\nclass Drawn(typing.Protocol):\n    def draw(self, colour): ...\n"
    )
    text += "def show(thing: Drawn): thing.draw(colour=1)"

    assert run(tmp_path, ".size", text) == (text, [6])


@pytest.mark.parametrize("field", ["{{ box.size }}", "{{- box.size | int }}", "{{box.size}}"])
def test_a_jinja_template_in_a_string_is_reported(field, tmp_path):
    text = f"{SHAPES}Template('{field}').render(box=Box())"

    assert run(tmp_path, ".size", text) == (text, [3])


def test_a_protocol_that_the_class_may_fit_is_reported(tmp_path):
    text = f"{SHAPES}import typing\nclass Sized(typing.Protocol):\n    size: int"

    assert run(tmp_path, ".size", text) == (text, [5])


def test_a_call_is_reported_once_its_override_has_the_new_parameter(tmp_path):
    text = f"{SHAPES}class Crate(Box):\n    def draw(self, paint): ...\nCrate().draw(colour=1)"

    assert run(tmp_path, ".size", text) == (text, [5])
