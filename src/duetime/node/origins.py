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


def origin_parameters(origin: Origin, target: Target, own_name: str) -> dict[str, str | bool] | None:
    if origin.place == LOCAL:
        return None
    parameters: dict[str, str | bool] = {
        name.removeprefix("Duetime-").lower().replace("-", "_"): value
        for name, value in origin_headers(origin, own_name)
    }
    if origin.model:
        parameters["fallback"] = origin.model
    if origin.digest and target.digest and origin.digest != target.digest:
        parameters["other_version"] = True
    return parameters
