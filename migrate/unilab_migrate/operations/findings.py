"""The one finding that every operation gives where it cannot tell what an old name stands for."""


def untraced(old: str) -> str:
    return f"the old name {old} still occurs here, and could not be traced"
