"""Runs whose communities are specified by the test."""

from tests.support.job_harness import JobHarness


def run_with_communities(job: JobHarness, edges=(), **keys_by_community):
    """Run the `precomputed` backend, and return the record.

    Each keyword is a community id, and its value is an iterable of the members' vertex keys. Each
    of `edges` is a pair of keys.
    """
    vertices = {
        f"Tools/{key}": {"community_id": community_id}
        for community_id, keys in keys_by_community.items()
        for key in keys
    }
    pairs = [(f"Tools/{u}", f"Tools/{v}") for u, v in edges]
    return job.run(pairs, vertices, backend="precomputed", allow_shrink=True)
