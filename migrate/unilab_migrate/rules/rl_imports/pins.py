"""Which versions a requirement lets in."""

import re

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


def overlap(specifier: str, wanted: str) -> bool | None:
    """Whether some version meets both. None when `specifier` cannot be read."""
    from packaging.specifiers import InvalidSpecifier, SpecifierSet

    if len(alternatives := re.split(r" *\|+ *", specifier)) > 1:  # Conda's and Poetry's "or".
        answers = {overlap(re.sub(r"^=?(?=\d)", "==", each), wanted) for each in alternatives}
        return True if True in answers else None if None in answers else False
    try:
        both = SpecifierSet(specifier) & SpecifierSet(wanted)
    except InvalidSpecifier:
        return None
    # If any version fits, then so does one of the bounds, or a release just above one.
    bounds = re.findall(r"\d+(?:\.\d+)*(?:[a-z]+\d+)?(?:\+[\w.]+)?", f"{specifier},{wanted}")
    plain = [bound for bound in bounds if re.fullmatch(r"[\d.]+", bound)]
    candidates = [*bounds, *(f"{bound}.0.1" for bound in plain), *(f"{b}.99" for b in plain), "999"]
    return any(both.contains(candidate, prereleases=True) for candidate in candidates)


def earliest(releases: set[str]) -> str:
    return min(releases, key=lambda release: [int(part) for part in release.split(".")])
