"""Which versions a requirement lets in."""

import re

TORCH_RANGES = {"here": ">=2.7", "upstream": ">=2.9,<2.15"}


def overlap(specifier: str, wanted: str) -> bool | None:
    """Whether some version meets both. None when `specifier` cannot be read."""
    from packaging.specifiers import InvalidSpecifier, SpecifierSet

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
