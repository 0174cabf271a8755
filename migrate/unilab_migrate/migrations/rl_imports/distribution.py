"""The requirement that installs this library. The names on PyPI belong to other projects."""

from __future__ import annotations

import json
import re
from functools import cache
from pathlib import Path, PurePosixPath
from urllib.parse import quote, urlsplit

import unilab_migrate
from unilab_migrate.operations.entries import Wanted

ADDON = "unilab-addon"
#: The folder of the repository that each distribution holding this tool is built from.
_FOLDERS = {"unilab_migrate": "migrate", "unilab_addon": "addon", "unilab": ""}


def default_requirement(target: str) -> Wanted:
    """The commit that this tool was installed from, else a version that no index can serve."""
    if target == "upstream":
        return Wanted("unilab", (), ">=1.4")
    name, folder = (ADDON, "addon") if target == "beside" else ("unilab", "")
    if (source := _git_source()) is None:
        return Wanted(name, (), f"=={unilab_migrate.__version__}")
    url, commit, root = source
    subdirectory = quote(str(root / folder))
    fragment = "" if subdirectory == "." else f"#subdirectory={subdirectory}"
    return Wanted(name, (), f"@ git+{url}@{commit}{fragment}")


def is_own_repository(url: str) -> bool:
    """Whether a requirement's URL leads to where this tool was installed from, at any commit."""
    source = _git_source()
    return source is not None and f"{url.removeprefix('git+')}@".startswith(f"{source[0]}@")


@cache
def _git_source() -> tuple[str, str, PurePosixPath] | None:
    """The URL, the commit, and this project's folder in that repository, as PEP 610 has them."""
    site = Path(unilab_migrate.__file__).parent.parent
    for name, folder in _FOLDERS.items():
        record = site / f"{name}-{unilab_migrate.__version__}.dist-info" / "direct_url.json"
        if not record.is_file():
            continue
        origin = json.loads(record.read_bytes())
        if origin.get("vcs_info", {}).get("vcs") == "git":
            built_in = PurePosixPath(origin.get("subdirectory", ""))
            root = built_in.parent if folder else built_in
            return _without_credentials(origin["url"]), origin["vcs_info"]["commit_id"], root
    return None


def _without_credentials(url: str) -> str:
    """An SSH login's name is no secret, and is needed. Over HTTP a name alone may be a token."""
    parts = urlsplit(url)
    login, _, host = parts.netloc.rpartition("@")
    user = re.sub(r":.*", "", login) if parts.scheme == "ssh" else ""
    host = host or "localhost"  # pip 23 refuses a requirement with `git+file:///`.
    return f"{parts.scheme}://{f'{user}@' if user else ''}{host}{parts.path}"
