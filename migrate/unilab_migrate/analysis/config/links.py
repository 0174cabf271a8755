"""Which scripts and configs a file may start or build on, guessed from the names that it spells."""

import posixpath
import re
from collections import defaultdict, deque
from collections.abc import Callable, Iterable
from functools import cache, cached_property

from unilab_migrate.analysis.config.groups import defaults_of
from unilab_migrate.engine.project import Project
from unilab_migrate.syntax.kinds import SCRIPT_SUFFIXES
from unilab_migrate.syntax.source import SourceFile

#: A file, or all files of one name (`run.sh`), module (`-m lab.train`) or config group (`engine/`).
#: With those as nodes of their own, the graph grows no faster than the project's text.
Link = SourceFile | str
#: Two files for each link, the nearest first, so that one is left for a file to ask about itself.
Nearest = dict[Link, list[SourceFile]]

_FILE_NAME = re.compile(r"\w[\w.-]*")
_MODULE = re.compile(r"""(?<![\w-])-m["', ]+([\w.]+)""")
_CONFIG_NAME = re.compile(r"""(?:--config-name|-cn|\bconfig_name *=)[="', ]+([\w./-]+)""")
_GROUP = re.compile(r"(?<![\w.-])([\w-]+)(?:@[\w.]+)?=")
# A docstring stands at the top or under a `def`. An `echo` of overrides may be a command.
_PROSE = re.compile(
    r"""(?mx) (?:\A\s* | ^\ *(?:async\ def|def|class|\))\ .*:\n\s*) r?(\"\"\"|''')(?s:.*?)\1
    | ^[ \t]*(?:echo|printf)\ [^\n|>&;`(=\\]*(?:>&2)?$"""
)
_HYDRA_APP = re.compile(r"""@hydra\.main\([^@]{0,500}?\bconfig_name *= *["']""")


def code_of(file: SourceFile) -> str:
    """Without comments. Latin-1 takes any bytes, and the words sought here are ASCII."""
    return re.sub(r"(?<!\S)#.*|\r", "", file.searchable().decode("latin-1"))


def commands_of(file: SourceFile) -> str:
    """Without docstrings and messages too, which often name a script that they do not start."""
    return _PROSE.sub("", code_of(file))


class Links:
    """Of the files that have no reader, only those that hold one of `words` are known."""

    def __init__(self, project: Project, words: Iterable[str]) -> None:
        self._project, self._words = project, words
        self.used_by = cache(self._used_by)
        self._files_of = cache(self._find_files)
        self.is_script = cache(self._is_script)
        self.is_hydra_app = cache(self._is_hydra_app)

    def leading_to(self, targets: Iterable[SourceFile]) -> Nearest:
        """For each link, the targets that it is or uses, through any number of other files."""
        users: dict[Link, list[Link]] = defaultdict(list)
        scripts = [file for file in self._project.everything if file.kind in ("shell", "yaml")]
        roots = (*scripts, *self._project.containing("--config-name", "-cn", *self._words))
        for link in _spread(((file, file) for file in roots), self.used_by):
            for used in self.used_by(link):
                users[used].append(link)
        return _spread(((file, file) for file in targets), users.__getitem__)

    def reached_by(self, uses: Iterable[tuple[Link, SourceFile]], in_groups: bool) -> Nearest:
        """For each link, the files that reach it, given some links that each uses directly."""
        return _spread(
            uses, lambda link: self.used_by(link) if in_groups or not _is_group(link) else ()
        )

    def named_in(self, text: str) -> list[Link]:
        """What some code names by path, as a module, or as Hydra's config."""
        names = {*_FILE_NAME.findall(text), *map(_config_file, _CONFIG_NAME.findall(text))}
        # Imports are left out: through them, a program would reach most of a project.
        modules = (f"-m {name}" for name in _MODULE.findall(text))
        return [*sorted(names & self._files.keys()), *filter(self._files_of, modules)]

    def layers_of(self, config: SourceFile) -> list[Link]:
        """The entries of a config's `defaults`, in order."""
        links = (
            f"{posixpath.basename(path)}/" if is_group else _config_file(path)
            for path, _, is_group in defaults_of(config) or ()
        )
        return [config if link == "_self_.yaml" else link for link in links]

    def names_a_foreign_script(self, file: SourceFile) -> bool:
        names = _FILE_NAME.findall(commands_of(file))
        return any(name.endswith(SCRIPT_SUFFIXES) and name not in self._files for name in names)

    def has_config(self, name: str) -> bool:
        return _config_file(name) in self._files

    @cached_property
    def unparsed(self) -> list[SourceFile]:
        return self._project.configs_holding(*self._words)

    def is_launcher(self, program: str) -> bool:
        """Whether a path or module is the project's own Python, and may add to its arguments.

        A Hydra app that spells its config's name cannot: Hydra composes before its code runs.
        """
        is_path = program.endswith(".py")
        return not self.is_hydra_app(posixpath.basename(program) if is_path else f"-m {program}")

    def _is_script(self, link: Link) -> bool:
        return any(file.kind == "shell" for file in self._files_of(link))

    def _is_hydra_app(self, link: Link) -> bool:
        return all(_HYDRA_APP.search(code_of(file)) for file in self._files_of(link))

    def _used_by(self, link: Link) -> list[Link]:
        if isinstance(link, str):
            return [*self._files_of(link)]
        code = commands_of(link)
        groups = sorted(set(_GROUP.findall(code))) if link.kind != "python" else ()
        return [*self.named_in(code), *self.layers_of(link), *(f"{group}/" for group in groups)]

    def _find_files(self, link: Link) -> list[SourceFile]:
        if not isinstance(link, str):
            return [link]
        if not link.startswith("-m "):
            return self._files.get(link, [])
        stem = "/" + link.removeprefix("-m ").replace(".", "/")
        ends = (f"{stem}.py", f"{stem}/__main__.py")
        namesakes = (file for end in ends for file in self._files.get(posixpath.basename(end), ()))
        return [file for file in namesakes if file.full_name.endswith(ends)]

    @cached_property
    def _files(self) -> dict[str, list[SourceFile]]:
        found = defaultdict(list)
        for file in (*self._project.everything, *self.unparsed):
            folder, name = posixpath.split(file.name)
            if file.may_run:
                found[name].append(file)
            if file.kind == "yaml":
                found[f"{posixpath.basename(folder)}/"].append(file)
        return dict(found)


def _spread(
    seeds: Iterable[tuple[Link, SourceFile]], edges: Callable[[Link], Iterable[Link]]
) -> Nearest:
    """Carry each seed's file along the edges, breadth first."""
    found: Nearest = defaultdict(list)
    queue = deque(seeds)
    while queue:
        link, file = queue.popleft()
        if len(found[link]) < 2 and file not in found[link]:
            found[link].append(file)
            queue += ((other, file) for other in edges(link))
    return dict(found)


def _is_group(link: Link) -> bool:
    return isinstance(link, str) and link.endswith("/")


def _config_file(name: str) -> str:
    return posixpath.basename(name).removesuffix(".yaml").removesuffix(".yml") + ".yaml"
