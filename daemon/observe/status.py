"""The status of several named models as one."""

from ..calls import Reply


def summary_of(statuses: dict[str, Reply]) -> Reply:
    each = list(statuses.values())
    first = each[0]
    kinds = first["examples"]
    return {
        "examples": {kind: sum(status["examples"][kind] for status in each) for kind in kinds},
        "idle": all(status["idle"] for status in each),
        "scrub_pending": any(status["scrub_pending"] for status in each),
        "version": first["version"],
        "models": statuses,
    }
