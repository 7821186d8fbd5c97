"""Contract test that a run makes none of an application's concurrent writes fail."""

import itertools
import random
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from tests.support.fake_arangodb.concurrent_writer import UPSERT_QUERY

PATHS = [[f"Tools/g{path}v{i}" for i in range(4)] for path in range(100)]


def test_concurrent_upserts_during_first_run_all_succeed(arango_fixture):
    arango_fixture.load_graph([pair for path in PATHS for pair in itertools.pairwise(path)])
    aql = arango_fixture.db.aql
    expected_counts = Counter()
    run_finished = threading.Event()
    rng = random.Random(0)

    def upsert_until_run_finishes():
        """Like Athena, this does not retry, so one rejected write fails the test."""
        while not run_finished.is_set():
            key = rng.choice(rng.choice(PATHS)).removeprefix("Tools/")
            aql.execute(UPSERT_QUERY, bind_vars={"@collection": "Tools", "key": key})
            expected_counts[key] += 1

    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(upsert_until_run_finishes)
        try:
            record = arango_fixture.run_job()
        finally:
            run_finished.set()
    future.result()
    assert (record.error, record.written) == (None, 400)
    assert expected_counts
    query = "FOR v IN Tools FILTER v.mentions != null RETURN [v._key, v.mentions]"
    assert dict(list(aql.execute(query))) == expected_counts
