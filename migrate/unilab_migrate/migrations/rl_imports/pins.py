"""What each target requires of other packages."""

#: What each target requires of the packages that its users also tend to pin.
NEEDS = {
    "here": {
        "gymnasium": ">=1.1",
        "numpy": ">=1.26",
        "rsl-rl-lib": ">=5.0,<7",
        "tensordict": ">=0.7",
        "torch": ">=2.7",
        "wandb": ">=0.22.3",
    },
    "upstream": {
        "rsl-rl-lib": ">=5.0",
        "tensorboard": ">=2.21",
        "torch": ">=2.9,<2.15",
        "unisim-core": ">=2.0",
        "wandb": ">=0.22.3",
    },
}
NEEDS["beside"] = NEEDS["here"]


def earliest(releases: set[str]) -> str:
    return min(releases, key=lambda release: [int(part) for part in release.split(".")])
