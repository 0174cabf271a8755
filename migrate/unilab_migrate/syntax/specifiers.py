"""Which versions a specifier lets in."""

import re

from packaging.specifiers import InvalidSpecifier, SpecifierSet

FAR_FUTURE = "99999"


def within(allowed: SpecifierSet, specifier: str) -> bool | None:
    """Whether all (True) or none (False) of the allowed releases match `specifier`."""
    wanted = SpecifierSet(specifier)
    probes = {probe for each in (*allowed, *wanted) for probe in _around(each.version)}
    answers = {probe in wanted for probe in probes if probe in allowed}
    return answers.pop() if len(answers) == 1 else None


def overlap(specifier: str, wanted: str) -> bool | None:
    """Whether some version meets both. None when `specifier` cannot be read."""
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


def _around(version: str) -> set[str]:
    """A release and its neighbours. Specifiers can only change their answer at these."""
    numbers = re.match(r"(\d+)(?:\.(\d+))?(?:\.(\d+))?", version)
    major, minor, patch = map(int, numbers.groups("0")) if numbers else (0, 0, 0)
    near = {f"{major}.{minor}.{each}" for each in (max(patch - 1, 0), patch, patch + 1, 999)}
    return near | {"0", FAR_FUTURE, f"{major}.{max(minor - 1, 0)}.999", f"{major}.{minor + 1}"}
