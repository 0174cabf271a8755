"""Settings that stored configs hold, and that no longer do anything."""

from typing import Any

#: Keys of `training:`. They sized queues that an off-policy run no longer has.
RETIRED_SETTINGS = (
    "inference_slot_capacity",
    "replay_ingress_depth",
    "replay_ingress_slot_rows",
    "replay_prefetch_mode",
)


def without_retired(config: dict[str, Any]) -> dict[str, Any]:
    """A run's config, less those settings."""
    if not isinstance(training := config.get("training"), dict):
        return config
    return config | {"training": {k: v for k, v in training.items() if k not in RETIRED_SETTINGS}}
