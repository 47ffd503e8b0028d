"""How an answer says where it came from: in headers, and in parameters since stock clients hide those."""

from duetime.request import Origin
from duetime.routing.choice import LOCAL
from duetime.serving.version import Target


def origin_headers(origin: Origin, own_name: str) -> tuple[tuple[str, str], ...]:
    return (
        ("Duetime-Served-By", origin.served_by or own_name),
        ("Duetime-Quality", "degraded" if origin.degraded else "full"),
        ("Duetime-Place", origin.place),
        ("Duetime-Reason", origin.reason),
    )


def origin_version(origin: Origin, target: Target) -> str:
    """Empty for the target's own, since an upstream may hold the same model under another number."""
    return origin.version if _is_other_version(origin, target) or not target.model.version else ""


def origin_parameters(origin: Origin, target: Target, own_name: str) -> dict[str, str | bool] | None:
    if origin.place == LOCAL:
        return None
    parameters: dict[str, str | bool] = {
        name.removeprefix("Duetime-").lower().replace("-", "_"): value
        for name, value in origin_headers(origin, own_name)
    }
    if origin.model:
        parameters["fallback"] = origin.model
    if _is_other_version(origin, target):
        parameters["other_version"] = True
    return parameters


def _is_other_version(origin: Origin, target: Target) -> bool:
    if origin.digest and target.digest:
        return origin.digest != target.digest
    own = target.model.version
    return bool(own and origin.version and origin.version != own and not origin.degraded)
