"""Serve a directory of JSON Lines files, and print the variables that connect the job to it."""

import argparse
import shlex
import signal

from tests.support.fake_arangodb.server import FULL_VERSIONS, FakeArangoDB

parser = argparse.ArgumentParser(prog="python -m tests.support.fake_arangodb", description=__doc__)
parser.add_argument("directory")
parser.add_argument("--version", choices=FULL_VERSIONS, default="3.12")
parser.add_argument("--cluster", action="store_true")
parser.add_argument("--port", type=int, default=0)
options = parser.parse_args()

with FakeArangoDB(options.version, is_cluster=options.cluster, port=options.port) as server:
    server.database.load_directory(options.directory)
    assignments = [f"{name}={shlex.quote(value)}" for name, value in server.env.items()]
    print("export", *assignments, flush=True)
    signal.pause()
