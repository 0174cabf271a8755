"""A hanging arm learns to hold both joints at a goal angle, in the simulator's MuJoCo backend."""

from unilab.envs import ManagerBasedRlEnvCfg, make_manager_based_rl_env

from unilab.base import registry

__unilab_registry_modules__ = (__name__,)


def distance_to_goal(env, goal):
    return ((env.scene["robot"].data.joint_pos - goal) ** 2).sum(1)


registry.register_env_config("ArmLift", ManagerBasedRlEnvCfg)
registry.register_env("ArmLift", make_manager_based_rl_env, sim_backend="mujoco")
