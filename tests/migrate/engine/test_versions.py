import json
import subprocess

import pytest

from tests.migrate.support import write_tree
from unilab_migrate.analysis.requirements.versions import Sighting, settle, sightings
from unilab_migrate.engine.options import Options
from unilab_migrate.engine.project import open_projects

URL = "https://github.com/THUDM/slime"
COMMIT = "0123456789abcdef0123456789abcdef01234567"
TYPES = "slime/utils/types.py"


@pytest.fixture
def seen(tmp_path, monkeypatch):
    monkeypatch.delenv("VIRTUAL_ENV", raising=False)
    monkeypatch.delenv("CONDA_PREFIX", raising=False)

    def look(files, library="slime"):
        write_tree(tmp_path / "project", {"setup.cfg": "", **files})
        (project,) = open_projects([tmp_path / "project"], Options())
        return [(each.kind, each.label) for each in sightings(project, library)]

    return look


WRITTEN = [
    ("requirements.txt", "slime==0.3.0  # not slime==0.2.0\n", "pin", "==0.3.0"),
    ("requirements.txt", "Slime[all] >= 0.3, <0.4 ; os_name == 'posix'\n", "pin", ">= 0.3, <0.4"),
    ("requirements.txt", f"-e git+{URL}.git@v0.3.1#egg=slime\n", "pin", "v0.3.1"),
    ("requirements.txt", f"slime @ git+{URL}\n", "pin", "HEAD"),
    ("requirements.txt", f"slime @ {URL}/archive/refs/tags/v0.3.0.zip\n", "pin", "v0.3.0"),
    ("setup.py", "setup(install_requires=['slime~=0.3.1'])\n", "pin", "~=0.3.1"),
    ("environment.yml", "dependencies:\n  - pip:\n    - slime==0.3.0\n", "pin", "==0.3.0"),
    ("pyproject.toml", '[project]\ndependencies = ["slime>=0.3.1"]\n', "pin", ">=0.3.1"),
    ("pyproject.toml", '[tool.poetry.dependencies]\nslime = "^0.3.1"\n', "pin", ">=0.3.1,<0.4"),
    ("pyproject.toml", f'[tool.uv.sources]\nslime = {{git="{URL}", tag="v1.2"}}\n', "pin", "v1.2"),
    ("pyproject.toml", f'[tool.uv.sources.slime]\ngit = "{URL}"\nbranch = "main"\n', "pin", "main"),
    ("pyproject.toml", '[tool.poetry.dependencies.slime]\nversion = "0.3.0"\n', "pin", "==0.3.0"),
    ("environment.yml", "dependencies:\n  - conda-forge::slime=0.2\n", "pin", "==0.2.*"),
    ("Dockerfile", "ARG V=0.3.0\nRUN pip install slime==${V}\n", "pin", "==0.3.0"),
    ("a.sh", f"pip install {URL}/archive/v0.3.0.zip\n", "pin", "v0.3.0"),
    ("a.sh", "pip install git+ssh://git@example.org/a/slime.git@v0.3.0\n", "pin", "v0.3.0"),
    ("launch.py", 'image.pip_install("slime==0.3.0")\n', "pin", "==0.3.0"),
    ("uv.lock", '[[package]]\nname = "slime"\nversion = "0.3.0"\n', "lock", "0.3.0"),
    (
        "uv.lock",
        f'name = "slime"\nversion = "0.3.0"\nsource = {{ git = "{URL}?rev=main#{COMMIT}" }}\n',
        "lock",
        "main",
    ),
    (
        "poetry.lock",
        '[[package]]\nname = "slime"\nversion = "0.3.0"\n\n[package.dependencies]\n'
        'ray = {version = ">=2"}\n\n[package.source]\ntype = "git"\nreference = "HEAD"\n'
        f'resolved_reference = "{COMMIT}"\n\n[[package]]\nname = "z"\nversion = "9.0"\n',
        "lock",
        COMMIT[:12],
    ),
    ("Pipfile.lock", '{"default": {\n "slime": {\n  "version": "==0.3.1"\n }}}', "lock", "==0.3.1"),
    ("a.sh", "pip install \\\n  'slime==0.3.0'\necho needs slime>=0.2\n", "pin", "==0.3.0"),
    ("a.sh", f"git clone -b v0.3.0 {URL}.git\n", "pin", "v0.3.0"),
    ("a.sh", f"git clone {URL}\ngit clone x/y\ncd y && git checkout v9.0\n", "clone", "HEAD"),
    (
        "Dockerfile",
        f"ARG REF=v0.3.0\nRUN git clone {URL}.git && \\\n  cd slime && git checkout ${{REF}}\n",
        "pin",
        "v0.3.0",
    ),
    ("Dockerfile", "ARG TAG=v0.3.0\nFROM slimerl/slime:$TAG\n", "image", "v0.3.0"),
    ("Dockerfile", "FROM slimerl/slime AS base\n", "image", "latest"),
    ("a.sh", 'docker run "${IMAGE:-slimerl/slime:v0.3.2-cu129}"\n', "image", "v0.3.2-cu129"),
    ("launch.py", 'IMAGE = "slimerl/slime:latest"\n', "image", "latest"),
]
SAVED_AS = {
    "plain": lambda text: text,
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "bom": lambda text: text.encode("utf-8-sig"),
}


@pytest.mark.parametrize("saved", SAVED_AS)
@pytest.mark.parametrize(("name", "text", "kind", "label"), WRITTEN)
def test_written_versions(seen, name, text, kind, label, saved):
    assert seen({name: SAVED_AS[saved](text)}) == [(kind, label)]


def test_pip_freeze_from_powershell(seen):
    assert seen({"requirements.txt": "slime==0.3.0\r\n".encode("utf-16")}) == [("pin", "==0.3.0")]


def test_other_packages_comments_and_docs_say_nothing(seen):
    files = {
        "requirements.txt": f"dlslime==1.0\nslime-extra==2.0\n# slime==0.3.0\ngit+{URL}-x@v1.0\n",
        "README.md": "```sh\npip install slime==0.3.0\n```\n",
        "a.py": "assert slime >= 3, 'needs slime>=0.3'\n",
        "run.sh": "docker run -v $PWD/slime:/root/slime base\n",
        "backends/slime/utils/paths.py": "",
    }
    assert seen(files) == []


def test_a_vendored_copy_speaks_for_itself_and_its_files_do_not(seen):
    files = {
        f"vendor/slime/{TYPES}": "",
        "vendor/slime/setup.py": 'setup(\n    version="0.3.1",\n)\n',
        "vendor/slime/Dockerfile": "FROM slimerl/slime:latest\n",
    }
    assert seen(files) == [("copy", "0.3.1")]


def test_a_submodule_that_is_checked_out(seen):
    files = {"libs/v/.git": "gitdir: x\n", "libs/v/verl/version/version": "0.8.0.dev\n"}
    assert seen(files, "verl") == [("copy", "0.8.0.dev")]


def test_a_submodule_that_is_not(seen, tmp_path):
    root = tmp_path / "project"
    subprocess.run(["git", "init", "-q", root], check=True)
    link = ["git", "update-index", "--add", "--cacheinfo", f"160000,{COMMIT},libs/s"]
    subprocess.run(link, cwd=root, check=True)
    modules = f'[submodule "s"]\n\tpath = libs/s\n\turl = {URL}.git\n\tbranch = main\n'
    assert seen({".gitmodules": modules}) == [("pin", COMMIT[:12]), ("clone", "main")]


@pytest.mark.parametrize("variable", ["VIRTUAL_ENV", "CONDA_PREFIX"])
@pytest.mark.parametrize("site", ["lib/python3.12/site-packages", "Lib/site-packages"])
def test_the_active_environment(seen, tmp_path, monkeypatch, variable, site):
    write_tree(tmp_path / "env" / site, {TYPES: "", "slime-0.3.1.dist-info/METADATA": ""})
    monkeypatch.setenv(variable, str(tmp_path / "env"))
    assert seen({}) == [("installed", "0.3.1")]


def test_an_editable_install_leads_to_its_source(seen, tmp_path):
    source = tmp_path / "my code"
    write_tree(source, {TYPES: ""})
    link = "env/lib/python3.12/site-packages/slime-0.3.0.dist-info/direct_url.json"
    seen({"env/pyvenv.cfg": "", link: json.dumps({"url": source.as_uri()})})
    (project,) = open_projects([tmp_path / "project"], Options())
    assert [each.package for each in sightings(project, "slime")] == [source / "slime"]


@pytest.mark.parametrize(
    ("version", "ref", "specifier", "expected"),
    [
        ("==0.3", None, "==0.3.0", True),
        (">=0.3.0,<0.3.1", None, "==0.3.0", True),
        (">=0.3.0", None, "==0.3.0", None),
        ("==0.3.*", None, "==0.3.0", None),
        (">0.3.0", None, "==0.3.0", False),
        ("~=0.7.0", None, "<0.8", True),
        ("0.8.0.dev", None, "<0.8", False),
        ("==0.10.1", None, "<0.8", False),
        ("0.3.0", "main", "==0.3.0", False),
        ("", "release/v0.7.1", "<0.8", True),
        ("", "latest-cu129", ">0.3.0", True),
        ("", COMMIT, "<0.8", None),
        ("", "my-branch", "<0.8", None),
        pytest.param("==1." + "1" * 5000, None, "<0.8", None, id="absurd"),
        ("nonsense", None, "<0.8", None),
    ],
)
def test_within(version, ref, specifier, expected):
    assert Sighting("x", "pin", "here", version, ref).within(specifier) is expected


def test_the_strongest_rank_that_answers_decides():
    vague, old = Sighting("x", "pin", "a", ">=1"), Sighting("x", "image", "b", "1.0")
    new, installed = Sighting("x", "image", "c", "3.0"), Sighting("x", "installed", "d", "3.0")

    def is_old(sighting):
        return sighting.within("<2")

    assert settle([vague, old, installed], is_old) == (True, [old])
    assert settle([vague, old, new, installed], is_old) == (None, [old, new])
    assert settle([vague], is_old) == (None, [])
