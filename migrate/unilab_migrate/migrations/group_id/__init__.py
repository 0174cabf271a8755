"""`Sample.rollout_id` to `group_id`, and back."""

from unilab_migrate.migrations.group_id.rule import GroupId, RolloutId

__all__ = ["GroupId", "RolloutId"]
