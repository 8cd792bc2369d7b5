"""A support desk with two tenants, each with a model for the queue, the priority and the tags."""

from support.data import clusters

TENANTS = ("acme", "zeta")
OUTPUTS = ("queue", "priority", "tags")


def toml(tenants=TENANTS, outputs=OUTPUTS, tokens=False):
    tables = []
    for tenant in tenants:
        for output in outputs:
            tables += [f"[models.{tenant}-{output}]", f'match = {{tenant = "{tenant}"}}']
            own = 'task = "tag"\nfields.labels' if output == "tags" else "fields.label"
            tables.append(f'{own} = "{output}"')
            tables += [f'http.token = "{tenant}-token"'] * tokens
    return "\n".join(tables)


def write_config(path, **options):
    path.write_text(toml(**options))
    return path


def tickets(tenant, count=80, start=0):
    """Both tenants use the same ids and vectors, but every label names its tenant."""
    return [
        {
            "id": each["id"],
            "vector": each["vector"],
            "tenant": tenant,
            "subject": f"user-{number % 10}",
            "queue": f"{tenant}-queue-{number % 4}",
            "priority": f"{tenant}-priority-{number % 2}",
            "tags": [f"{tenant}-tag-{number % 2}", f"{tenant}-tag-{2 + number % 4 // 2}"],
        }
        for number, each in enumerate(clusters(start + count))
        if number >= start
    ]


def request_of(ticket, **options):
    return {name: ticket[name] for name in ("id", "vector", "tenant")} | options


def outputs_of(reply):
    """What a reply says, in the form of the ticket's own fields."""
    return {
        name.partition("-")[2]: own["label"] if "label" in own else sorted(own["labels"])
        for name, own in reply["models"].items()
    }


def truth_of(ticket):
    return {name: ticket[name] for name in OUTPUTS}


def sizes(calls):
    return {name: own["examples"]["labeled"] for name, own in calls.status()["models"].items()}
