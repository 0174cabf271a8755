"""What a table of names teaches the tracer."""

from unilab_migrate.analysis.python import values as v
from unilab_migrate.analysis.python.records import RecordModel
from unilab_migrate.dotted import leaf, parent
from unilab_migrate.operations.migration import Migration


class TableModel(RecordModel):
    def __init__(self, migration: Migration) -> None:
        self._migration, renamed = migration, migration.names.derived["renamed"]
        calls = migration.names.derived["calls"].items()
        edited = [path for path, changes in calls if changes.keys() & {"renamed", "dropped"}]
        self._records = {*map(parent, renamed), *edited, *map(parent, edited)}
        self.strings = {*map(leaf, renamed), *renamed.values(), *migration.holders}

    def exports(self, module: str, name: str) -> bool:
        path, names = f"{module}.{name}", self._migration.names
        found = self._migration.find(path)
        return path in names.origins or bool(found and names.is_known(found))

    def is_record(self, possibility: object) -> bool:
        paths = [possibility.name] if isinstance(possibility, v.Other) else []
        if isinstance(possibility, v.Imported):
            paths = [possibility.dotted]
        elif isinstance(possibility, v.Instance):
            classes = self.tracer.classes
            bases = v.union(map(classes.bases, classes.lineage(possibility.of)))
            paths = [base.dotted for base in bases if isinstance(base, v.Imported)]
        origins = (self._migration.origins_of(path, False)[0] for path in paths)
        return not all(map(self._records.isdisjoint, origins))
