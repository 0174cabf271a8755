"""Ray itself, or an error that says how to get it."""

from unilab.rl.contracts.errors import UnilabError


class RayError(UnilabError, RuntimeError):
    """Ray is missing or unreachable, or has lost an actor."""


try:
    import ray
except ModuleNotFoundError as error:
    raise RayError(
        'This needs Ray, which is the extra unilab[ray]: run `pip install ".[ray]"` in your '
        "clone of unilab"
    ) from error

__all__ = ["RayError", "ray", "require_session"]


def require_session() -> None:
    """Unconnected, most of Ray's calls would start a cluster that is open to the network."""
    if not ray.is_initialized():
        raise RayError("not connected to Ray: do this inside `with ray_session():`")
