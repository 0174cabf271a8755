"""Decides, for each Sample class in use, whether it has the new name."""

import ast
import re
import sys
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from unilab_migrate.analysis.python import values as v
from unilab_migrate.analysis.python.classes import classes_near
from unilab_migrate.analysis.python.modules import Modules
from unilab_migrate.analysis.python.tracer import Tracer
from unilab_migrate.analysis.requirements.versions import (
    Sighting,
    Verdict,
    requirements_on,
    settle,
    sightings,
)
from unilab_migrate.engine import copies
from unilab_migrate.engine.project import Project
from unilab_migrate.migrations.group_id.model import Origin, Sample, SampleModel
from unilab_migrate.migrations.group_id.spelling import (
    GROUP,
    LIBRARIES,
    ROLLOUT,
    SLIME_FAMILY,
    Spelling,
)
from unilab_migrate.syntax.fragment import Fragment
from unilab_migrate.syntax.kinds import is_test
from unilab_migrate.syntax.nodes import text_of
from unilab_migrate.syntax.source import SourceFile
from unilab_migrate.syntax.toml import parse_toml

_HISTORY = parse_toml(Path(__file__).with_name("history.toml").read_text("utf-8"))
_IMPORT = re.compile(
    rb"(?:from|import) +(?:(slime|miles|vime)(?=[.\s,])|(unilab)\.rl\."
    rb"(?:contracts\.sample|contracts import [^#]{0,200}[Ss]ample\b|runtime\.dp_schedule))"
)


class Decision(NamedTuple):
    rewrites: bool
    #: Said once, as a `note` or a `manual` finding.
    kind: str = ""
    message: str = ""
    #: The library whose version had to be assumed.
    unknown: str | None = None


REWRITE = Decision(True)


class Libraries:
    def __init__(self, project: Project, old: Spelling, new: Spelling) -> None:
        self.project, self.old, self.new = project, old, new
        self.vendored = copies.Vendored(project, *SLIME_FAMILY)
        self._decisions: dict[Origin, Decision] = {}
        self._own = {name for name in SLIME_FAMILY if copies.own_package(project, name)}

    @cached_property
    def tracer(self) -> Tracer:
        files = (f for f in self.project.everything if f.name.endswith(".py"))
        outside = {*LIBRARIES, *sys.stdlib_module_names} - self._own
        modules = Modules((file for file in files if not self.vendored.folder_of(file)), outside)
        return Tracer(
            self.project, modules, SampleModel(self.project, lambda: bool(self._imported))
        )

    @cached_property
    def in_use(self) -> set[Origin]:
        """The Sample classes that the project imports, defines or, failing both, pins."""
        classes = {cls for cls in self._own_classes if not self._is_copy_of_imported(cls)}
        found: set[Origin] = {*self._imported, *classes}
        return found or {name for name in SLIME_FAMILY if self._is_declared(name)}

    @cached_property
    def is_slime_0_3_1(self) -> bool:
        """A commit may call itself 0.3.1 and be later."""
        found = sightings(self.project, "slime")
        return bool(settle(found, lambda each: not each.commit and each.within("==0.3.1")).answer)

    def _is_declared(self, library: str) -> bool:
        has_version = any(each.kind != "installed" for each in sightings(self.project, library))
        return has_version or any(requirements_on(self.project, library))

    def _programs(self, *words: str) -> list[SourceFile]:
        files = self.project.containing(*words)
        return [file for file in files if file.is_program and not self.vendored.folder_of(file)]

    @cached_property
    def _imported(self) -> set[str]:
        files = self._programs("slime", "miles", "vime", "unilab.rl.")
        return {name for file in files for name in self._imported_by(file)}

    def _imported_by(self, file: SourceFile) -> set[str]:
        data = file.data
        found = (m for m in _IMPORT.finditer(data) if _starts_statement(data, m.start()))
        return {(match[1] or match[2]).decode() for match in found} - self._own

    @cached_property
    def _own_classes(self) -> list[v.Definition]:
        files = (f for f in self._programs("class Sample:", "class Sample(") if b"_id" in f.data)
        classes = classes_near(files, "class Sample")
        return [cls for cls in classes if Sample(cls, cls) in self.tracer.classes.instance(cls)]

    def _is_copy_of_imported(self, cls: v.Definition) -> bool:
        """A stub in a test or a page, or a fallback for a failed import, follows the real one."""
        file = cls.code.file
        is_aside = cls.code.in_docs or is_test(file.name)
        is_fallback = isinstance(cls.code.parent_of(cls.node), (ast.ExceptHandler, ast.If))
        return bool(self._imported and (is_aside or is_fallback))

    def decide(self, samples: Iterable[Sample], code: Fragment) -> set[Decision]:
        """A decision for each class that the site's Sample may be."""
        origins: set[Origin] = set()
        for sample in samples:
            origin = sample.origin
            is_stub = isinstance(origin, v.Definition) and self._is_copy_of_imported(origin)
            if origin is None or origin in self._own or is_stub:
                is_torn = len(self.in_use) > 1 and not code.in_docs
                nearby = self._imported_by(code.file) if is_torn else set()
                origins |= {*nearby} or self.in_use or {None}
            else:
                origins.add(origin)
        for origin in origins - self._decisions.keys():
            self._decisions[origin] = self._decide(origin)
        return {self._decisions[origin] for origin in origins}

    def _decide(self, origin: Origin) -> Decision:
        if isinstance(origin, v.Definition):
            return self._own_class(origin)
        if origin == "unilab":
            return (
                REWRITE if self.new is GROUP else self._held("unilab's Sample has only `group_id`")
            )
        if origin is None:
            return self._unconfirmed(
                "only the names `sample` and `samples` say that these are Samples"
            )
        return self._library(origin)

    def _held(self, why: str) -> Decision:
        return Decision(False, "note", f"`{self.old.field}` is left as it is: {why}")

    def _unconfirmed(self, why: str) -> Decision:
        has_it = "only 0.3.0 has it" if self.new is GROUP else "0.3.1 and later have it"
        return Decision(
            True,
            "manual",
            f"{why}: confirm that the class has `{self.new.field}` (of slime's releases, {has_it}),"
            " or run `unilab-migrate undo`",
        )

    def _own_class(self, cls: v.Definition) -> Decision:
        classes, code, where = self.tracer.classes, cls.code, f"Sample in {cls.code.file.name}"
        old = classes.declarations(cls, self.old.field)
        if not classes.has_field(cls, self.old.field):
            return REWRITE
        spelled = any(text_of(node) == self.new.field for node in ast.walk(cls.node))
        if classes.declarations(cls, self.new.field) or spelled:
            return self._held(f"the {where} has a `{self.new.field}` as well")
        if not code.file.editable or any(code.skipped(code.span(node)[0]) for node in old):
            return self._held(f"the {where} declares it, and is skipped or not among the paths")
        return REWRITE

    def _library(self, library: str) -> Decision:
        found = sightings(self.project, library)
        new = self.new.field
        verdict = settle(found, self._has_new)
        if not any(each.kind in ("assumed", "copy") for each in verdict.evidence):
            # Whatever the pins ask for, the copy that is installed is the one that would run.
            lacking = [each for each in found if each.package and self._has_new(each) is False]
            verdict = Verdict(False, lacking) if lacking else verdict
        if verdict.answer is not None:
            why = f"the Sample of {verdict.evidence[0]} has no `{new}`{self._advice}"
            return REWRITE if verdict.answer else self._held(why)
        if verdict.evidence:
            both = " and ".join(map(str, verdict.evidence))
            message = (
                f"{both} disagree on whether Sample has `{new}`: settle on one, then run this again"
            )
            return Decision(False, "manual", message)
        if library != "slime":
            why = f"{library} never took up `group_id`"
            return REWRITE if self.new is ROLLOUT else self._held(why)
        return self._newest_slime()

    def _newest_slime(self) -> Decision:
        why = "nothing shows which release of slime is in use, so the newest is assumed"
        if self.new is ROLLOUT:
            return self._unconfirmed(why)._replace(unknown="slime")
        message = (
            f"`{self.old.field}` is left as it is: {why}, which has no `{self.new.field}`. State "
            "yours with --assume 'slime==0.3.0', the only release that has it, or 'slime>=0.3.1'"
        )
        return Decision(False, "manual", message, unknown="slime")

    @property
    def _advice(self) -> str:
        if self.new is GROUP:
            return "; of slime's releases only 0.3.0 does"
        return "; move to slime 0.3.1 or later, then run this again"

    def _has_new(self, sighting: Sighting) -> bool | None:
        source = copies.text_of(sighting.package / "utils" / "types.py") if sighting.package else ""
        if body := re.search(r"(?ms)^class Sample\b.*?(?=^\w|\Z)", source):
            return bool(re.search(rf"(?m)^(?: {{1,4}}|\t){self.new.field} *[:=]", body[0]))
        if sighting.library != "slime":
            return None
        ref = sighting.ref or ""
        for field, commits in _HISTORY["commits"].items():
            if ref[:7] in commits.split():
                return field == self.new.field
        if built := re.match(r"nightly\D*(\d{8})", ref):
            if built[1] > _HISTORY["reverted_on"]:
                return self.new is ROLLOUT
            return False if built[1] < _HISTORY["renamed_on"] and self.new is GROUP else None
        answer = sighting.within("==0.3.0" if self.new is GROUP else ">0.3.0")
        # The main branch called itself 0.3.0 for two months after the revert.
        return None if sighting.commit and sighting.within("==0.3.0") else answer


def _starts_statement(data: bytes, at: int) -> bool:
    """Whether only indentation, or a notebook's opening quote, stands before this on its line."""
    before = data[max(at - 80, 0) : at].rpartition(b"\n")[2].rstrip(b" \t")
    return before in (b"", b"\xef\xbb\xbf") or before.endswith((b'"', b"\\n", b";", b":", b"\r"))
