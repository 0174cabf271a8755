"""`Sample.rollout_id` to `group_id`, and back."""
