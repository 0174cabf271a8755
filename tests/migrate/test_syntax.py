"""The readers, through a toy rule: what they find, and how an edit is spelt in each host."""

import ast
import json
import re
import sys
import types

import pytest

from tests.migrate.support import migrate
from unilab_migrate.catalog import RULES, RuleEntry
from unilab_migrate.engine.rule import Edit, Rule


class Toy(Rule):
    """`old` becomes `new`, `old_split` becomes two statements, and `old_drop` is deleted."""

    def visit_python(self, code):
        for node in code.nodes:
            if isinstance(node, ast.Name) and node.id.startswith("old"):
                start, end = code.span(node)
                assert code.text[start:end] == node.id
                if node.id == "old_drop":
                    self.edit(code, start, "drop", Edit(start, end + 1, ""))
                    continue
                gap = "\n" if code.allows_newline(start) else "; "
                new = {"old_split": f"a{gap}b", "old_quote": '"q"', "old_break": "("}
                self.edit(code, start, "python", Edit(start, end, new.get(node.id, "new")))

    def visit_shell(self, script):
        for word in (word for command in script.commands for word in command.words):
            if script.text[word.start : word.end] == "old":
                self.edit(script, word.start, "shell", Edit(word.start, word.end, "new"))
        for node in script.nodes("word"):
            if script.source(node) == "old_drop":
                span = script.span(node)
                self.edit(script, span[0], "drop", script.remove_word(*span))

    def visit_yaml(self, config):
        for _, _, node in config.walk():
            if node.value == "old":
                self.edit(config, config.span(node)[0], "yaml", Edit(*config.span(node), "new"))

    def visit_inline(self, code):
        if code.text == "old":
            self.edit(code, 0, "inline", Edit(0, 3, "new"))


@pytest.fixture
def toy(monkeypatch, tmp_path):
    monkeypatch.setitem(
        sys.modules, "unilab_migrate.migrations.toy", types.SimpleNamespace(Toy=Toy)
    )
    monkeypatch.setitem(RULES, "toy", RuleEntry("toy", "", "toy:Toy", ("old",)))
    return lambda name, content: migrate(tmp_path, {name: content}, "--select", "toy")


# Each `old` must become `new`, and each `OLD` stands for an `old` that must stay.
RENAMES = {
    "non-ascii.py": "é = '日本😀'; x = old; y = 'OLD'  # OLD\n",
    "odd-spacing.py": "\x0ctry:\n    old\nexcept old :\n\x0c\n    pass",
    "f-strings.py": 'x = f"""é\n {old} {{OLD}}\n{y:{old}} {z[old]!r} {a != old}""" f"{old}"\n',
    "f-strings-joined.py": 'x = (f"{old}"\n  "{y}" f"é{old.a}"\n  f"""{\nold}""")\n',
    "generics.py": "type A[T] = old[T]\nclass B[\n  T: (int, str), é\n](old): ...\n"
    "def f[*Ts](*a: *Ts, b=old): return old[*a]\n",
    "nested-quotes.py": 'x = f"é{old["OLD"]} {f"{old:{old}}"}" "OLD" + old\n',
    "python-3.14.py": 'try: t"{old} OLD"\nexcept old, B: pass\ntry: ...\nexcept* old: ...\n',
    "long-sum.py": "x = " + " + ".join(["old"] * 600) + "\n",
    "long-sum-newer.py": "type A = int\nx = " + " + ".join(["old"] * 600) + "\n",
    "shebang": "#!/usr/bin/env python3\nold\n",
    "skip.py": "f(\n  OLD,  # unilab-migrate: skip\n  OLD)\nold\n# unilab-migrate: skip\nOLD\nold\n"
    "x = 'unilab-migrate: skip', old\n",
    "a.sh": "é=1 run old 'é' old > log old  # OLD\n",
    "arithmetic.sh": "N=${N:-$(((a + b) * 2))}\n! [ -w / ] && x old\n",
    "default.sh": 'FILES=${FILES:-["/a","/b"]}\nx old\n',
    "json-default.sh": 'C="${C:-{\\"a\\":{\\"b\\":1}}}"\nA="${A:-8.0;8.6}"\nx old\n',
    "substring.sh": 'V="${ARG:$N+1}"\nx old\n',
    "loop.sh": "for (( i = 0; i < n[${k}]; i++ )); do\n  x old\ndone\n",
    "last-backslash.sh": "x old \\\n  old \\",
    "backticks.sh": "x old `# OLD` \\\n  `# OLD` \\\n  old\n",
    "inline.sh": "python3 -u -c 'old' && $PYTHON -c \"x = \\\"é\\\"; old($N)\""
    "; grep -c 'OLD x' f\n",
    "nested.sh": 'srun bash -lc "python -c \'old\' \\$(date) old"\n',
    "heredoc.sh": "cd x && python - a.py <<EOF | tee log\nif ${N}:\n    old\n"
    "EOF\ncat <<EOF\nOLD\nEOF\n",
    "heredoc-tabs.sh": "f() {\n\tpython <<-'PY'\n\tif x:\n\t    old\n\tPY\n}\n",
    "heredoc-file.sh": "cat > c.yaml <<EOF\na: old\nEOF\npython x.py <<EOF\nOLD\nEOF\n",
    "skip.sh": "run OLD \\\n  OLD  # unilab-migrate: skip\nrun old\n"
    "# unilab-migrate: skip\npython <<E\nOLD\nE\npython <<E\nOLD # unilab-migrate: skip\nold\nE\n",
    "ci.yml": "é: old\nsteps:\n- run: |\n    x ${{ matrix.a }} old\n    python -c 'old'\n"
    '- run: "x \\"é\\" old"\n- run: >\n    x\n    old\n- run: x old\n'
    "- shell: python\n  run: |\n    y = old\n- name: x OLD\n",
    "skip.yaml": "a:  # unilab-migrate: skip\n  b: OLD\nc: old\n",
    "Dockerfile.gpu": 'FROM OLD\nRUN --mount=a,b x \\\n  # OLD\n  old\n'
    'RUN <<EOF\nx old\nEOF\nCMD ["OLD"]\n',
    "Makefile": "A = x \\\n\tOLD\nall: OLD\n\t@x $< $$(date) old \\\n\t  old\n"
    "\t$(PY) -c 'old($(N))'\n",
    "page.md": "OLD `old`\n\n- item\n\n  ```py title=x\n  %cd OLD\n  old\n"
    "  ```\n\n> ```bash\n> x <my dir> old\n> ```\n"
    "\n```console\n$ x old\nOLD (out\n```\n```pycon\n>>> f(\n... old)\nOLD\n>>> old\nOLD\n```\n"
    "```diff\n- OLD\n```\n\n    import x\n    old\n\n```{code-block} yaml\n"
    ":caption: OLD\na: old\n```\n"
    "<!-- unilab-migrate: skip -->\n```python\nOLD\n```\n````{note}\n```python\nold\n```\n````\n",
    "colons.md": ":::{note}\nOLD `old`\n:::\n\n::::{tip}\n:::{code-block} python\n:name: OLD\nold\n"
    ":::\nOLD\n::::\n\n:::tip OLD\n```py\nold\n```\n:::\n\n::: OLD\n"
    ":::{code-tabs}\n```py\nold\n```\n:::\n",
    "pre.md": "OLD `<pre>` OLD `</pre>`\n<pre>\nx = old\nclass A:\n    x = 1 < 2\n\n"
    '    def f(): old\n</pre>\nOLD\n<td><pre><code class="language-sh">x old && y</code></pre>\n'
    '<!-- unilab-migrate: skip -->\n<pre lang="py">\nOLD\n</pre>\n<pre lang="diff">- OLD</pre>\n'
    "```html\n<pre>import OLD</pre>\n```\n<pre> is OLD, and `old` is not closed\n",
    "session.md": "```py3\nx = old\n>>> old\nOLD\n```\n",
    "page.qmd": "```{python}\nold\n```\n",
    "history_encoder.md": "`old`\n",
    "HISTORY_zh.md": "`OLD`\n",
    "list.rst": "1. Run::\n\n      import x\n      old\n\n   Then OLD is done.\n\n"
    "..  code-block :: python\n\n   old\n\n.. ipython:: python\n\n   old\n",
    "fragment.md": "```python\n    x = old\n\n    y = old\n```\n",
    "page.rst": "OLD ``old`` :class:`~old`\n\n.. code-block:: python\n"
    "   :name: OLD\n\n   if x:\n\n       old\n\n"
    "OLD ``old``::\n\n    python x old\n\n>>> old\nOLD\n\nOLD\n",
}  # fmt: skip


@pytest.mark.parametrize("newline", ["\n", "\r\n"], ids=["lf", "crlf"])
@pytest.mark.parametrize("name", RENAMES)
def test_only_code_is_renamed(toy, name, newline):
    template = RENAMES[name].replace("\n", newline)
    outcome = toy(name, template.replace("OLD", "old"))
    assert outcome.messages("error") == outcome.messages("manual") == []
    assert outcome.files[name] == template.replace("old", "new").replace("OLD", "old")


@pytest.mark.parametrize(
    ("name", "before", "after"),
    [
        ("a.py", "x\nold_split\r\ny\r", "x\na\r\nb\r\ny\r"),
        ("a.py", "x\r\nold_drop\ny\r\n", "x\r\ny\r\n"),
        ("a.py", "x\r\nold_split", "x\r\na\r\nb"),
        ("a.sh", "python -c 'old_split'\n", "python -c 'a; b'\n"),
        ("a.sh", 'python -c "\nold_split\nold_quote"\n', 'python -c "\na\nb\n\\"q\\""\n'),
        ("a.sh", "x \\\n  old_drop \\\n  old_drop\ny\n", "x\ny\n"),
        ("a.sh", "x \\\n  old_drop \\\n  z\n", "x \\\n  z\n"),
        ("a.sh", "A=(\n  a # c\n  old_drop\n)\nB=(old_drop b)\n", "A=(\n  a # c\n)\nB=(b)\n"),
        ("a.sh", "A=(\n  a # c\n  old_drop)\n", "A=(\n  a # c\n  )\n"),
        (
            "a.yml",
            "j:\n  run: |\n    python <<E\n    old_split\n    old_drop\n    E\nk: 1\n",
            "j:\n  run: |\n    python <<E\n    a\n    b\n    E\nk: 1\n",
        ),
        (
            "a.md",
            "1. x\n   ```python\n   old_split\n   old_drop\n   ```\n",
            "1. x\n   ```python\n   a\n   b\n   ```\n",
        ),
    ],
)
def test_added_and_removed_lines_fit_their_host(toy, name, before, after):
    assert toy(name, before).files[name] == after


@pytest.mark.parametrize(
    ("name", "before"),
    [
        ("a.py", "# coding: latin-1\n'é'; old\n".encode("latin-1")),
        ("a.py", "# coding: shift_jis\n'日本'; old\n".encode("shift_jis")),
        ("a.py", "old; 'é'\n".encode("utf-8-sig")),
        ("a.sh", "x é old # é\n".encode("latin-1")),
        ("a.yaml", "é: old\n".encode("utf-8-sig")),
        ("a.yaml", "é: old\n".encode("cp1252")),
    ],
)
def test_encodings_survive(toy, name, before):
    assert toy(name, before).files[name] == before.replace(b"old", b"new")


def test_utf16_as_powershell_writes_it_survives(toy):
    outcome = toy("a.yaml", "\ufeffé: old\r\n".encode("utf-16-le"))
    assert outcome.files["a.yaml"] == "\ufeffé: new\r\n".encode("utf-16-le")


def notebook(*sources):
    cells = [{"cell_type": "markdown", "source": ["old"]}]
    cells += [{"cell_type": "code", "source": s, "outputs": [{"text": "old"}]} for s in sources]
    return {"cells": cells, "metadata": {"cells": "old"}, "nbformat": 4}


@pytest.mark.parametrize("indent", [None, 1])
@pytest.mark.parametrize("ensure_ascii", [True, False])
def test_notebook_cells_are_edited_in_place(toy, indent, ensure_ascii):
    before = notebook(
        ["%%time\n", "'😀\\\\\",\"'; old\n", "old_split"],
        [],
        "x = !ls\nif x:\n    %cd old\n    y = (1\n      % old)\nold_split\nold?",
        ["%time old\n", "old_drop\n", "old_quote"],
        ["%%html\n", "old"],
    )
    after = notebook(
        ["%%time\n", "'😀\\\\\",\"'; new\n", "a\n", "b"],
        [],
        "x = !ls\nif x:\n    %cd old\n    y = (1\n      % new)\na\nb\nold?",
        ["%time new\n", '"q"'],
        ["%%html\n", "old"],
    )
    style = {"indent": indent, "ensure_ascii": ensure_ascii}
    outcome = toy("n.ipynb", json.dumps(before, **style))
    assert outcome.exit_code == 0, outcome.findings
    assert outcome.files["n.ipynb"] == json.dumps(after, **style)


@pytest.mark.parametrize(
    "cell",
    [
        "%%wandb\nold",
        "%%timeit -n 3 x = old\nold",
        "r = %timeit -o -r3 old(1)",
        "%prun -s time old()",
        "%time for x in y: pass\nold",
        "\n  if old:\n\n      old\n  old",
        " # A comment.\nif old:\n  old",
    ],
)
def test_python_that_the_kernel_runs_is_edited(toy, cell):
    outcome = toy("n.ipynb", json.dumps(notebook(cell.splitlines(True))))
    assert outcome.exit_code == 0, outcome.findings
    after = notebook(cell.replace("old", "new").splitlines(True))
    assert outcome.files["n.ipynb"] == json.dumps(after)


def test_a_line_added_to_an_indented_cell_is_indented(toy):
    outcome = toy("n.ipynb", json.dumps(notebook(["  old_split\n", "  x"])))
    assert outcome.files["n.ipynb"] == json.dumps(notebook(["  a\n", "  b\n", "  x"]))


@pytest.mark.parametrize(
    "cell",
    [
        "!x old",
        "!!x old",
        "lines = !x old",
        "%sx x old",
        "!{sys.executable} x.py old",
        "%%bash\nx old",
        "%%shell\nx old",
        "%%script bash --bg\nx old",
        "#@title Set up\n%%bash\nx old",
        "%%capture\n%%bash\nx old",
        "%%python3\nold",
        "%%file a.py\nold",
        '%%writefile -a "a b.py"\nold',
    ],
)
def test_what_a_magic_runs_or_writes_is_reported_and_left(toy, cell):
    before = json.dumps(notebook(cell))
    outcome = toy("n.ipynb", before)
    assert outcome.files["n.ipynb"] == before
    assert [finding["kind"] for finding in outcome.findings] == ["manual"]


def test_a_broken_cell_under_a_timer_is_an_error(toy):
    outcome = toy("n.ipynb", json.dumps(notebook("%%time\nold(")))
    assert "never closed" in outcome.messages("error")[0]


def test_a_magic_in_the_docs_is_reported(toy):
    assert len(toy("a.md", "```{code-cell} ipython3\n!x old\n```\n").messages("manual")) == 1


@pytest.mark.parametrize(("used", "asked"), [("RslRlVecEnvWrapper", [5]), ("algos", [])])
def test_a_broken_example_is_reported_if_it_uses_a_renamed_import(tmp_path, used, asked):
    first = "from uni_rl.algos.rsl_rl import RslRlVecEnvWrapper"
    outcome = migrate(tmp_path, {"a.md": f"```py\n{first}\n```\n```py\n{used}(env,\n```\n"})
    assert [f["line"] for f in outcome.findings if f["kind"] == "manual"] == asked


def test_a_broken_cell_is_an_error_on_its_own_line(toy):
    before = json.dumps(notebook(["old"], ["x\n", "def old(:"], ["broken ("]), indent=1)
    outcome = toy("n.ipynb", before)
    [error] = [finding for finding in outcome.findings if finding["kind"] == "error"]
    assert "def old(:" in before.splitlines()[error["line"] - 1]
    assert json.loads(outcome.files["n.ipynb"])["cells"][1]["source"] == ["new"]


BOMB = "a0: &a0 [old]\n" + "".join(f"a{i + 1}: &a{i + 1} [*a{i}, *a{i}]\n" for i in range(40))


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.py", b"old = (", "never closed"),
        ("a.py", b"old\0", "binary"),
        ("a.py", b"old\n\n'\xe9'", "encoding"),
        ("a.py", b"# coding: hex\nold", "encoding"),
        ("a.py", b"old = " + b"(" * 50_000 + b")" * 50_000, "nests deeper"),
        ("a.py", b"old" + b" + 1" * 200_000, "nests deeper"),
        ("a.yaml", "\ufeffa: old".encode("utf-16-be"), "save it as UTF-8"),
        ("a.py", b"old = " + b"-" * 100_000 + b"1", "nests deeper"),
        ("a.py", b"type A = old\nx = " + b"-" * 100_000 + b"1", "nests deeper"),
        ("a.py", b"old_break\n", "would not parse"),
        ("a.py", b"old\n" + b"#" * 20_000_000, "20 MB"),
        ("a.sh", b"if x old\n", "shell"),
        ("a.sh", b"python -c 'old('\n", "never closed"),
        ("a.yaml", b"a: [old\n", "yaml"),
        ("a.yaml", b"a: old\x07\n", "yaml"),
        ("a.yaml", b"[" * 101 + b"old" + b"]" * 101, "100 levels"),
        ("a.yaml", b"[" * 100_000 + b"old" + b"]" * 100_000, "nest"),
        ("a.yaml", BOMB.encode(), "aliases expand"),
        ("a.yaml", b"a: &a\n  <<: *a\n  b: old\n", "*a stands inside the block"),
        ("a.yaml", b"a: &a [old, {b: [*a]}]\n", "*a stands inside the block"),
        ("pyproject.toml", b"old = [\n", "toml"),
        ("pyproject.toml", b"old = " + b"[" * 100_000, "toml"),
        ("a.ipynb", b'{"cells": [{"source": "old', "Unterminated"),
        ("a.ipynb", b'{"worksheets": ["old"]}', "version 4"),
        ("a.ipynb", b'["old", ' + b"[" * 100_000, "nests"),
    ],
    ids=lambda value: re.sub(r"\W+", "_", str(value[:24])),
)
def test_a_bad_file_is_an_error_and_stays(toy, name, content, cause):
    outcome = toy(name, content)
    assert outcome.exit_code == 1
    assert [finding["kind"] for finding in outcome.findings] == ["error"]
    assert cause in outcome.findings[0]["message"]
    assert outcome.files[name] == content


def test_positions_count_from_one_in_the_outermost_file(toy):
    outcome = toy("a.md", "é\r\n\r\n> ```sh\r\n> python -c 'é; old'\r\n> ```\r\n")
    assert [(finding["line"], finding["column"]) for finding in outcome.findings] == [(4, 17)]


def test_a_rule_that_fails_edits_nothing(toy, monkeypatch):
    monkeypatch.setattr(Toy, "finish", lambda _: 1 / 0)
    outcome = toy("a.py", "old\n")
    assert outcome.files["a.py"] == "old\n"
    assert [finding["kind"] for finding in outcome.findings] == ["error"]
