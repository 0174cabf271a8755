"""A rule file's members and keywords, in code that an edit would break or a reader could miss.

A line that ends in `# asked` must be reported, and nothing in these programs may change.
"""

import re
import textwrap

import pytest

from tests.migrate.support import migrate

RULES = """
name = "shapes-2"
rename_member = [{ class = "shapes.Box", old = "size", new = "extent" }]
rename_keyword = [
    { function = "shapes.make", old = "colour", new = "paint" },
    { function = "shapes.Box", old = "colour", new = "paint" },
]
drop_keyword = [{ function = "shapes.make", name = "fast" }]
"""
SHAPES = {
    "a mixin that other classes use too": """
        class Sized:
            size = 1  # asked
        class Crate(Sized, Box): ...
        class Page(Sized):
            def double(self):
                return 2 * self.size
    """,
    "a subclass with an attribute of the new name": """
        class Crate(Box):
            def __init__(self):
                self.extent = 1
            def area(self):
                return self.size  # asked
    """,
    "both names on one object": """
        def grow(box: Box):
            box.extent = 1
            return box.size  # asked
    """,
    "what an operator of the class gives": """
        def compare(box: Box, other: Box):
            (box - other).size  # asked
            (~box).size  # asked
            (0 < box).size  # asked
            sum([box, other]).size  # asked
            return (box == other).size  # asked
    """,
    "code for both releases": """
        def read(box: Box):
            if hasattr(Box, "extent"):
                return None
            else:
                return box.size  # asked
    """,
    "a protocol that the class fits": """
        class Sized(Protocol):
            def area(self): ...
        def read(thing: Sized):
            return thing.size  # asked
        read(Box())
    """,
    "a default of another class": """
        def count(things=Array()):
            return things.size  # asked
        count(Box()), count()
    """,
    "a caller that unpacks its arguments": """
        def count(things):
            return things.size  # asked
        count(Box()), count(**options)
    """,
    "a method that is called on its class": """
        class Ruler:
            def fits(self, things):
                return things.size
        Ruler.fits(Box(), Array())
    """,
    "a method that the library may call with its own objects": """
        class Crate(Box):
            def fits(self, things):
                return things.size  # asked
        Crate().fits(Array())
    """,
    "a class that may inherit through another library": """
        class Item(Array):
            def area(self):
                return self.size  # asked
        class Page(Array):
            size = 1
        Array().size, Page().size
        Item(colour=1)  # asked
    """,
    "a class that is named like a subclass": """
        import arrays, shapes
        shapes.BigBox(colour=1)  # asked
        arrays.FlatBox(colour=1)  # asked
        arrays.Box(colour=1), shapes.Ball(colour=1), dict(colour=1)
    """,
    "a subclass's field with the keyword's name": """
        @dataclasses.dataclass
        class Crate(Box):
            colour: int = 1  # asked
        Crate(colour=2)  # asked
    """,
    "a doctest": """
        def build():
            '''The size and the colour.

            >>> Box().size  # asked
            >>> Box(colour=1)  # asked
            '''
    """,
    "a module of the standard library": """
        import os
        os.size
    """,
    "callers that do not name the method": """
        class Counter:
            def __init__(self, things):
                things.size  # asked
            def __call__(self, things):
                things.size  # asked
        class Quick(Counter): ...
        Counter(Box()).__call__(Box()), Quick(Array())(Array())
    """,
    "what a subclass puts in its place": """
        class Shelf:
            def __init__(self):
                self.item = Box()
            def new(self):
                return Box()
            def count(self):
                self.item.size  # asked
                self.new().size  # asked
        class Buffer(Shelf):
            def __init__(self):
                self.item = load()
            def new(self):
                return Array()
    """,
    "an attribute that is set from outside": """
        class Shelf:
            def __init__(self):
                self.item = Box()
            def count(self):
                return self.item.size  # asked
        Shelf().item = load()
    """,
    "the dict of an object's fields": """
        def read(box: Box, other):
            vars(other)["size"]
            vars(box)["size"]  # asked
            box.__dict__.get("size")  # asked
            box.model_dump()["size"]  # asked
            "size" in dataclasses.asdict(box)  # asked
    """,
    "names that the object gets as strings": """
        class Doubled(Box):
            def __setattr__(self, name, value):
                super().__setattr__(name, 2 * value if name == "size" else value)  # asked
            def __setstate__(self, state):
                self.mine = state.get("size", 0)  # asked
        class Other:
            def __setstate__(self, state):
                self.mine = state.get("size", 0)
        Box().__dict__.update(size=1)  # asked
        Other().__dict__.update(size=1)
    """,
    "keywords that are passed on": """
        def wrapper(**kwargs):
            return make(**kwargs)
        def own(colour, **kwargs):
            return make(**kwargs)
        own(colour=1)
        plot(colour=1)
        wrapper(colour=1)  # asked
        pool.submit(make, fast=True)  # asked
        pool.submit(plot, colour=1)
        Thread(target=make, kwargs={"colour": 1})  # asked
        ray.remote(make).remote(colour=1)  # asked
        box = Box()
        dataclasses.replace(box, colour=1)  # asked
        plot(box, colour=1)
        red = functools.partial(make, 1)
        red(colour=1)  # asked
        class Factory:
            def __init__(self):
                self.options = {"colour": 1}  # asked
            def build(self):
                return make(**self.options)
    """,
}
SAMPLES = {
    "a mixin of a Sample": """
        class Tagged:
            def tag(self):
                return self.rollout_id  # asked
        class Mine(Tagged, Sample): ...
    """,
    "a protocol that a Sample fits": """
        class Tagged(Protocol):
            rollout_id: int
        def tag(thing: Tagged):
            return thing.rollout_id  # asked
        tag(Sample())
    """,
    "the scheduler's keyword, passed on": """
        def wrapper(**kwargs):
            return build_dp_schedule(**kwargs)
        wrapper(rollout_indices=[0])  # asked
        pool.submit(build_dp_schedule, rollout_indices=[0])  # asked
        pool.submit(print, rollout_indices=[0])
    """,
}
IMPORTS = "import dataclasses, functools\nfrom typing import Protocol\nfrom arrays import Array\n"


def check(folder, files, *args):
    outcome = migrate(folder, files, *args)
    assert outcome.files == files
    reported = set()
    for finding in outcome.findings:
        more = re.findall(r"\d+", finding["message"].partition("See lines")[2])
        reported.update((finding["path"], int(line)) for line in (finding["line"], *more))
    assert reported == {
        (name, number)
        for name, text in files.items()
        for number, line in enumerate(text.splitlines(), 1)
        if line.endswith("# asked")
    }


@pytest.fixture
def rules(tmp_path):
    (tmp_path / "shapes.toml").write_text(RULES)
    return "--rules", tmp_path / "shapes.toml", "--select", "shapes-2"


@pytest.mark.parametrize("name", SHAPES)
def test_a_rule_file_reports_what_it_cannot_edit(name, rules, tmp_path):
    code = f"{IMPORTS}from shapes import Box, make\n{textwrap.dedent(SHAPES[name])}"
    check(tmp_path / "project", {"a.py": code}, *rules)


def test_names_are_followed_out_of_other_files(rules, tmp_path):
    files = {
        "options.py": "OPTIONS = dict(colour=1)  # asked\n",
        "a.py": "from options import OPTIONS\nfrom shapes import make\nmake(**OPTIONS)\n",
        "a.yaml": "box:\n  _target_: shapes.Box\n  size: 1  # asked\n",
    }
    check(tmp_path / "project", files, *rules)


def test_another_modules_variable_is_no_member(rules, tmp_path):
    code = "import numpy, shapes, core\nnumpy.size\ncore.size\nshapes.size  # asked\n"
    code += "from app import limits\nlimits.size\nnumpy.ones(1).size  # asked\n"
    check(tmp_path / "project", {"a.py": code, "app/limits.py": "size = 1\n"}, *rules)


@pytest.mark.parametrize("name", SAMPLES)
def test_group_id_reports_the_same(name, tmp_path):
    slime = "from slime.utils.types import Sample\n"
    slime += "from slime.utils.dp_schedule import build_dp_schedule\n"
    code = IMPORTS + slime + textwrap.dedent(SAMPLES[name])
    check(tmp_path, {"a.py": code}, "--select", "group-id", "--assume", "slime==0.3.0")
