"""How the commands drive each algorithm. Every module has these functions.

`train(job, summary)` trains up to `algo.max_iterations`, and fills in `summary` however that ends.
`play(plan, env)` steps `env` with the checkpoint's policy, yielding each step's reward and done.
`actor_of(plan, env)` gives that policy as an `Actor`, and reads only the sizes of `env`.
"""
