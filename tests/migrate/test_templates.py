"""Jinja renders a member that is gone as nothing, so a renamed one must be reported."""

import pytest

from tests.migrate.support import migrate

RULES = """
name = "shapes-2"
rename_member = [
    { class = "shapes.Box", old = "size", new = "extent" },
    { class = "shapes.Box", old = "lid_width", new = "lid" },
]
"""
CODE = "from shapes import Box\nfrom slime.utils.types import Sample\n"


def reported(tmp_path, name, text):
    (tmp_path / "shapes.toml").write_text(RULES)
    options = "--rules", tmp_path / "shapes.toml", "--assume", "slime==0.3.0"
    files = {"a.py": CODE, name: text}
    outcome = migrate(tmp_path / "project", files, *options)
    assert outcome.files == files
    return [(each["kind"], each["line"]) for each in outcome.findings]


@pytest.mark.parametrize("member", ["rollout_id", "lid_width", "size"])
@pytest.mark.parametrize(
    "name", ["a.j2", "a.jinja2", "web/templates/a.html", "templates/a.txt", "a.yaml"]
)
def test_a_member_is_reported_in_each_kind_of_template(name, member, tmp_path):
    text = f'title: boxes\r\nprompt: "{{{{ my_box.{member} }}}}"\r\n'

    assert reported(tmp_path, name, text) == [("manual", 2)]


@pytest.mark.parametrize("member", ["rollout_id", "lid_width"])
@pytest.mark.parametrize(
    "tag",
    [
        "{%- if x.NAME > 1 %}",
        "{{ xs[0].NAME }}",
        "{{ x['NAME'] }}",
        "{{ show({'id': x.NAME}) }}",
        "{{ xs | map(attribute='NAME') | list }}",
        '{{ xs | selectattr("NAME") }}',
        "{% for key, group in xs | groupby('NAME') %}",
    ],
)
def test_each_way_to_take_a_member_is_reported(tag, member, tmp_path):
    assert reported(tmp_path, "a.j2", tag.replace("NAME", member)) == [("manual", 1)]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.j2", "step {{ rollout_id }}, and x.rollout_id in prose"),
        ("a.j2", "{{ font.size }} {{ x.rollout_id_count }}"),
        ("a.yaml", "run: ${{ inputs.rollout_id }}"),
        ("a.yaml", "step: '{{ .Values.job.rollout_id }}'"),
        ("site/a.html", "{{ sample.rollout_id }}"),
    ],
)
def test_other_text_is_not_reported(name, text, tmp_path):
    assert reported(tmp_path, name, text) == []


def test_an_old_path_in_a_template_alone_is_reported(tmp_path):
    assert ("manual", 1) in reported(tmp_path, "a.j2", "target = uni_rl.algos.appo.learner")
