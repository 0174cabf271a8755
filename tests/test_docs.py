"""The docs' links lead somewhere, and the worked example of a rule works."""

import re
import sys
import types
from pathlib import Path

import pytest
import tomlkit

from tests.migrate.support import migrate
from tools import api_reference
from unilab_migrate.catalog import RULES, RuleEntry

ROOT = Path(__file__).parent.parent
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.+)", page.read_text())
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        assert not anchor or anchor in anchors(target)


def test_the_api_reference_matches_the_docstrings():
    assert api_reference.PAGE.read_text() == api_reference.render()


def test_the_worked_rule_passes_its_case(tmp_path, monkeypatch):
    page = (ROOT / "docs/architecture.md").read_text()
    source, entry, cases = re.findall(r"(?s)```(?:python|toml)\n(.*?)```", page)
    module = types.ModuleType("unilab_migrate.migrations.num_envs")
    exec(source, vars(module))
    monkeypatch.setitem(sys.modules, module.__name__, module)
    monkeypatch.setitem(RULES, "num-envs", eval(entry, {"RuleEntry": RuleEntry}))
    [case] = tomlkit.parse(cases).unwrap()["case"]

    assert migrate(tmp_path, case["files"]).files == case["after"]
    in_markdown = migrate(tmp_path, {"a.md": f"```python\n{case['files']['a.py']}```\n"})
    assert case["after"]["a.py"] in in_markdown.files["a.md"]
