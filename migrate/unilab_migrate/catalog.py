"""The built-in rules. A rule's module is imported only when a file holds one of its triggers."""

from typing import Any, NamedTuple


class RuleEntry(NamedTuple):
    name: str
    summary: str
    #: `module:Class`, below `unilab_migrate.migrations`.
    implementation: str
    #: Lower-case words. A file that holds none of them, in any case, is never parsed.
    triggers: tuple[str, ...]
    #: An inverse runs only when selected, and turns off the rule that it undoes.
    inverse_of: str | None = None
    #: For a rule that the user brings: the rule file, or the LibCST codemod.
    source: Any = None


_ENTRIES = (
    RuleEntry(
        "rl-imports",
        "uni_rl.* becomes unilab.rl.*",
        "rl_imports.rule:RlImports",
        ("uni_rl", "uni-rl", "unilab", "dp_initial_sync_tensors", "inference_request_timeout_sec"),
    ),
    RuleEntry(
        "group-id",
        "Sample.rollout_id becomes group_id",
        "group_id.rule:GroupId",
        ("rollout_id", "rollout_mask_sums", "rollout_indices"),
    ),
    RuleEntry(
        "rollout-id",
        "Sample.group_id goes back to rollout_id",
        "group_id.rule:RolloutId",
        ("group_id", "group_mask_sums", "group_indices"),
        inverse_of="group-id",
    ),
    RuleEntry(
        "router-replay",
        "actor.router_replay moves to its engine's key",
        "router_replay.rule:RouterReplay",
        ("router_replay",),
    ),
)
RULES = {entry.name: entry for entry in _ENTRIES}
#: For each library, the releases that the rules treat differently from the rest, and one of them.
DECISIVE = {
    "slime": ("==0.3.0", "0.3.0"),
    "verl": ("<0.8", "0.7.1"),
    "unilab": ("<1.4", "1.3.1"),
}
#: The libraries of which a project may carry a copy, which is not the user's to change.
VENDORED = ("slime", "miles", "vime", "verl")
