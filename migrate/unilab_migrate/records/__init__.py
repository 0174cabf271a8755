"""Old run records and checkpoints: read as they are, mapped in memory, never rewritten."""

from unilab_migrate.records.json_files import read_json
from unilab_migrate.records.layouts import checkpoint_algorithm, why_it_cannot_load
from unilab_migrate.records.mapper import map_record
from unilab_migrate.records.provenance import PROVENANCE_KEY, new_provenance
from unilab_migrate.records.results import Mapped, RecordError, Remark
from unilab_migrate.records.retired import IGNORED_BY_OLD_SAC, RETIRED_SETTINGS, without_retired
from unilab_migrate.records.tags import RENAMED_TAGS
from unilab_migrate.records.torch_files import read_pt

__all__ = [
    "IGNORED_BY_OLD_SAC",
    "PROVENANCE_KEY",
    "RENAMED_TAGS",
    "RETIRED_SETTINGS",
    "Mapped",
    "RecordError",
    "Remark",
    "checkpoint_algorithm",
    "map_record",
    "new_provenance",
    "read_json",
    "read_pt",
    "why_it_cannot_load",
    "without_retired",
]
