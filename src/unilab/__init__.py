"""Reinforcement learning on one machine or on Ray."""

import os

__version__ = "1.4.0+rl"

if os.path.exists(os.path.join(__path__[0], "base", "registry.py")):
    raise ImportError(
        f"{__path__[0]} mixes two projects: this library has overwritten files of the simulator "
        "suite that is also named unilab. Run `pip uninstall unilab`, install the simulator "
        "again, and put unilab-addon beside it"
    )
