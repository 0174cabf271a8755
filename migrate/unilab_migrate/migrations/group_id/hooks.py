"""Which parameters slime fills with Samples when it calls a project's hooks."""

import re
from functools import cached_property

from unilab_migrate.engine.project import Project
from unilab_migrate.syntax.python import PythonFragment

# How slime's hooks begin. "*" holds the Samples, under any name.
HOOK_SIGNATURES = (
    ("args", "*", "sampling_params"),
    ("args", "rollout_id", "*", "num_samples"),
    ("rollout_id", "args", "*", "rollout_extra_metrics"),
)
# What slime's docs call the hooks that take `args`, then Samples.
HOOK_NAMES = ("custom_rm", "batched_custom_rm", "reward_func", "convert_samples_to_train_data")
# The options that name a hook, and the place of its Samples.
HOOK_OPTIONS = {
    "custom-generate-function": 1,
    "custom-rm": 1,
    "dynamic-sampling-filter": 1,
    "rollout-sample-filter": 1,
    "rollout-all-samples-process": 1,
    "custom-reward-post-process": 1,
    "custom-convert-samples-to-train-data": 1,
    "buffer-filter": 2,
    "custom-rollout-log-function": 2,
}
HOOK_OPTION = re.compile(
    r"({})[-_]path[\s\\=:,\"']+([\w.]+)".format(
        "|".join(HOOK_OPTIONS).replace("-", "[-_]")
    ).encode()
)
HOOK_WORDS = ("custom-", "custom_", "filter-path", "filter_path", "process-path", "process_path")


class Hooks:
    def __init__(self, project: Project) -> None:
        self.project = project

    def takes_samples(
        self, code: PythonFragment, function: str, names: list[str], place: int
    ) -> bool:
        shape = (*names[:place], "*", *names[place + 1 :])
        if any(shape[: len(signature)] == signature for signature in HOOK_SIGNATURES):
            return True
        if function in HOOK_NAMES and shape[:2] == ("args", "*"):
            return True
        path = code.file.path
        module = path.parent.name if path.stem == "__init__" else path.stem
        return "args" in names[:place] and (module, function, place) in self._named_hooks

    @cached_property
    def _named_hooks(self) -> set[tuple[str, str, int]]:
        found = set()
        for file in self.project.containing(*HOOK_WORDS):
            for option, target in HOOK_OPTION.findall(file.data):
                module, function = ["", *target.decode().split(".")][-2:]
                found.add((module, function, HOOK_OPTIONS[option.decode().replace("_", "-")]))
        return found
