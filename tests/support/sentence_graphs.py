"""Small graphs that are specified as (source, context, target) facts."""

from athena_analytics import open_result
from tests.support.job_harness import JobHarness


def make_entity_id(name):
    """Return the id of the entity `name`. It is hexadecimal, so it matches no word of the name."""
    return f"Concepts/{name.encode().hex()}"


def store_facts(directory, facts, **settings):
    """Run the job on `facts` in `directory` with `settings`, and return the opened result.

    A fact is (source, context, target), optionally followed by a dictionary of edge attributes. The
    name `north:Kim` means the entity Kim, whose attribute `owner` is `north`.
    """
    edges = []
    vertices = {}
    for source, context, target, *attributes in facts:
        edges.append(
            {
                "_from": make_entity_id(source),
                "_to": make_entity_id(target),
                "relation": "RELATES_TO",
                "context_nuance": context,
                **dict(*attributes),
            }
        )
        for endpoint in (source, target):
            owner, _, name = endpoint.rpartition(":")
            vertices[make_entity_id(endpoint)] = {"name": name, "owner": owner or None}
    harness = JobHarness(directory)
    harness.run(edges, vertices, **settings)
    return open_result(harness.state)
