"""A fake ArangoDB server that serves HTTP on loopback and evaluates the AQL that it receives.

`FakeArangoDB` is the server, and `faults` has the failures that a test can inject into it.
`python -m tests.support.fake_arangodb DIRECTORY` runs it as a process.

It has no query optimiser. `indexes.py` describes when it uses an index, and `transactions.py` how
it locks.
"""

from tests.support.fake_arangodb import faults
from tests.support.fake_arangodb.database import User
from tests.support.fake_arangodb.server import FakeArangoDB

__all__ = ["FakeArangoDB", "User", "faults"]
