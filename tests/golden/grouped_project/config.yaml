actor_rollout_ref:
  actor:
    strategy: torch
    global_batch_size: 3
    router_replay:
      mode: R3  # the experts that the rollout used
