"""What to tell an operator of how far a ban or an override has reached, and how long it lasts."""

from dripgate.admin.runtime import Runtime
from dripgate.errors import OperatorError


class TooManyRecordsError(OperatorError):
    pass


def warnings_on_restart(runtime: Runtime, kind: str) -> list[str]:
    if runtime.config.state_dir or runtime.config.fleet:
        return []
    return [f"Without state_dir or redis, a restart ends this {kind}."]


def warnings_on_reach(runtime: Runtime, failure: str | None) -> list[str]:
    if not failure:
        return []
    unless = "" if runtime.config.state_dir else ", unless this node stops first"
    return [
        f"Redis failed ({failure}), so for now this holds on this node alone. "
        f"It reaches the others when Redis is back{unless}."
    ]


def fleet_state(runtime: Runtime, failure: str | None) -> str | None:
    return ("pending" if failure else "shared") if runtime.config.fleet else None
