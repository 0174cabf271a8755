"""Which versions a specifier lets in."""

import re

FAR_FUTURE = "99999"
_VERSION = r"(\d+)(?:\.(\d+))?(?:\.(\d+))?(\.\d+)*(\.?(a|b|rc|post|dev)\d+)*(\+\w+(\.\w+)*)?"


def within(allowed: str, wanted: str) -> bool | None:
    """Whether all (True) or none (False) of the allowed releases are wanted."""
    answers = _answers(allowed, wanted) or set()
    return answers.pop() if len(answers) == 1 else None


def overlap(allowed: str, wanted: str) -> bool | None:
    """Whether some version meets both. None when `allowed` cannot be read."""
    answers = _answers(allowed, wanted)
    return None if answers is None else True in answers


def _answers(allowed: str, wanted: str) -> set[bool] | None:
    """Try `wanted` on the allowed releases. Its answer can only change next to a bound."""
    from packaging.specifiers import InvalidSpecifier, SpecifierSet

    if re.search(r"\d{20}", allowed):
        return None
    alternatives = re.split(r" *\|+ *", allowed)  # Conda's and Poetry's "or".
    try:
        sets = [SpecifierSet(re.sub(r"^=?(?=\d)", "==", each)) for each in alternatives]
    except InvalidSpecifier:
        return None
    goal = SpecifierSet(wanted)
    probes = {probe for each in (*sets, goal) for bound in each for probe in _around(bound.version)}
    return {
        goal.contains(probe, prereleases=True)
        for probe in {*probes, "0", FAR_FUTURE}
        if any(each.contains(probe, prereleases=True) for each in sets)
    }


def _around(version: str) -> set[str]:
    """A version, and the releases next to it."""
    numbers = re.match(_VERSION, version)
    if numbers is None:
        return set()
    major, minor, patch = map(int, numbers.groups("0")[:3])
    near = {f"{major}.{minor}.{each}" for each in (max(patch - 1, 0), patch, patch + 1, 999)}
    return near | {numbers[0], f"{major}.{max(minor - 1, 0)}.999", f"{major}.{minor + 1}"}
