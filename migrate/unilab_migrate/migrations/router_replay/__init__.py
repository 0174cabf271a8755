"""Rule `router-replay`: `actor.router_replay` moves to the key of the engine that is selected."""
