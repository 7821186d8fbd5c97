"""A real HugeGraph server on loopback. Tests that use it need the marker `hugegraph`."""

import os
import re
import shutil
import subprocess
import zipfile
from contextlib import suppress
from itertools import batched
from pathlib import Path

import pytest
import requests

from tests.support.servers import java

RELEASES = os.environ.get("ATHENA_ANALYTICS_TEST_HUGEGRAPH", "1.5.0,1.7.0").split(",")
USER = "admin"
PASSWORD = "secret4tests"
# The first graph stores the user accounts. Each of the others belongs to one fixture or test.
GRAPHS = ("hugegraph", "memory", "codex", "mixed")
_AUTHENTICATOR = "org.apache.hugegraph.auth.StandardAuthenticator"
# From 3.11.0, the plugin reads the pom of the artifact that it copies. That fails for
# hugegraph-struct, whose published pom has the literal parent version `${revision}`.
_COPY_GOAL = "dependency:3.10.0:copy"
_REST_CONFIG = "conf/rest-server.properties"
_GREMLIN_CONFIG = "conf/gremlin-server.yaml"
_BATCH_ROWS = 500


class HugeGraphServer:
    """A server of `release` in `directory`, with RocksDB and authentication. It needs Java 11."""

    def __init__(self, directory, release):
        java_executable = _find_java_11()
        self.directory = directory
        self.release = release
        self.url = f"http://127.0.0.1:{java.find_free_port()}"
        self.process = None
        if release >= "1.7":
            self._graphs_url = f"{self.url}/graphspaces/DEFAULT/graphs"
            artifact = f"org.apache.hugegraph:hugegraph-struct:{release}"
            extra_goals = [_COPY_GOAL, f"-Dartifact={artifact}"]
        else:
            self._graphs_url = f"{self.url}/graphs"
            extra_goals = []
        jars = java.fetch_jars("hugegraph", release, *extra_goals)
        # The server overrides some classes of its libraries, so its own jars come first.
        jars.sort(key=lambda jar: not jar.name.startswith("hugegraph"))
        self._java_command = [
            java_executable,
            *java.JVM_OPTIONS,
            "--add-exports=java.base/jdk.internal.reflect=ALL-UNNAMED",
            "-cp",
            java.format_class_path([directory, *jars]),
        ]
        distribution_jar = next(jar for jar in jars if jar.name.startswith("hugegraph-dist"))
        self._write_configuration(distribution_jar)
        init_command = [*self._java_command, "org.apache.hugegraph.cmd.InitStore", _REST_CONFIG]
        subprocess.run(init_command, cwd=directory, input=f"{PASSWORD}\n", text=True, check=True)

    def start_process(self):
        """Start the server's process, and wait until it responds."""

        def is_responding():
            with suppress(requests.ConnectionError):
                return requests.get(self._graphs_url, auth=(USER, PASSWORD)).ok
            return False

        main_class = "org.apache.hugegraph.dist.HugeGraphServer"
        command = [*self._java_command, main_class, _GREMLIN_CONFIG, _REST_CONFIG]
        self.process = java.start_server(command, self.directory, is_responding)

    def stop_process(self):
        """Kill the server's process."""
        self.process.kill()
        self.process.wait()

    def send_request(self, method, path, body=None):
        """Send `body` to `path` below `/graphs`, and return the JSON response.

        This client is independent of the tested one.
        """
        url = f"{self._graphs_url}/{path}"
        response = requests.request(method, url, json=body, auth=(USER, PASSWORD))
        assert response.ok, response.text
        return response.json()

    def load_documents(self, graph, vertices, edges, property_types):
        """Store the documents `vertices` and `edges` in `graph`, with `_id` as the vertex id.

        Each collection becomes a vertex label, and each pair of collections an edge label.
        `property_types` maps each attribute to store to its HugeGraph data type.
        """
        for name, data_type in property_types.items():
            property_key = {"name": name, "data_type": data_type}
            self.send_request("POST", f"{graph}/schema/propertykeys", property_key)
        label_schema = {
            "properties": list(property_types),
            "nullable_keys": list(property_types),
            "enable_label_index": False,
        }

        def to_element(document, **fields):
            properties = {name: document[name] for name in property_types if name in document}
            return fields | {"properties": properties}

        vertex_rows = [
            to_element(vertex, id=vertex["_id"], label=_get_collection(vertex["_id"]))
            for vertex in vertices
        ]
        for label in {row["label"] for row in vertex_rows}:
            body = {"name": label, "id_strategy": "CUSTOMIZE_STRING", **label_schema}
            self.send_request("POST", f"{graph}/schema/vertexlabels", body)
        self._post_in_batches(f"{graph}/graph/vertices/batch", vertex_rows)

        edge_rows = [to_element(edge, outV=edge["_from"], inV=edge["_to"]) for edge in edges]
        for row in edge_rows:
            row["outVLabel"] = _get_collection(row["outV"])
            row["inVLabel"] = _get_collection(row["inV"])
            row["label"] = f"{row['outVLabel']}_{row['inVLabel']}"
        # Two vertices may have one edge per relation.
        edge_label_schema = label_schema | {
            "frequency": "MULTIPLE",
            "sort_keys": ["relation"],
            "nullable_keys": [name for name in property_types if name != "relation"],
        }
        for label in {row["label"] for row in edge_rows}:
            source_label, target_label = label.split("_")
            body = {"name": label, "source_label": source_label, "target_label": target_label}
            self.send_request("POST", f"{graph}/schema/edgelabels", body | edge_label_schema)
        self._post_in_batches(f"{graph}/graph/edges/batch?check_vertex=false", edge_rows)

    def _post_in_batches(self, path, rows):
        for batch in batched(rows, _BATCH_ROWS, strict=False):
            self.send_request("POST", path, list(batch))

    def _write_configuration(self, distribution_jar):
        """Extract the default configuration from `distribution_jar`, and adapt it for tests."""
        with zipfile.ZipFile(distribution_jar) as jar:
            names = [name for name in jar.namelist() if name.startswith(("conf", "scr"))]
            jar.extractall(self.directory, names)
        (self.directory / "backend.properties").write_text("backends=[rocksdb]\n")
        gremlin_port = java.find_free_port()
        with (self.directory / _GREMLIN_CONFIG).open("a") as file:
            file.write(f"\nhost: 127.0.0.1\nport: {gremlin_port}\n")
        rest_properties = {
            "restserver.url": self.url,
            "gremlinserver.url": f"http://127.0.0.1:{gremlin_port}",
            "graphs": "./conf/graphs",
            "auth.authenticator": _AUTHENTICATOR,
            "auth.graph_store": "hugegraph",
            "auth.admin_pa": PASSWORD,
            "server.id": "server-1",
            "server.role": "master",
        }
        _write_properties(self.directory / _REST_CONFIG, rest_properties)
        for name in GRAPHS:
            graph_properties = {
                "gremlin.graph": "org.apache.hugegraph.auth.HugeFactoryAuthProxy",
                "backend": "rocksdb",
                "serializer": "binary",
                "store": name,
                "rocksdb.data_path": f"data/{name}",
                "rocksdb.wal_path": f"data/{name}",
                "task.scheduler_type": "local",
            }
            _write_properties(self.directory / f"conf/graphs/{name}.properties", graph_properties)


def _get_collection(vertex_id):
    return vertex_id.partition("/")[0]


def _find_java_11():
    """Return the `java` executable in JAVA_HOME, or else on PATH. Fail if it is not Java 11.

    HugeGraph calls `jdk.internal.reflect.Reflection` methods whose signatures changed in Java 12.
    """
    hint = "Set JAVA_HOME to Java 11, for example from conda-forge's openjdk=11."
    java_home = os.environ.get("JAVA_HOME")
    command = Path(java_home, "bin", "java") if java_home else "java"
    executable = shutil.which(command)
    if not executable:
        pytest.skip(f"HugeGraph requires Java 11, and `{command}` was not found. {hint}")
    properties = subprocess.check_output(
        [executable, "-XshowSettings:properties", "-version"], stderr=subprocess.STDOUT, text=True
    )
    version = re.search(r"java\.specification\.version = (\S+)", properties)[1]
    if version != "11":
        message = f"HugeGraph requires Java 11, but {executable} is Java {version}. {hint}"
        pytest.fail(message, pytrace=False)
    return executable


def _write_properties(path, values):
    path.write_text("".join(f"{name}={value}\n" for name, value in values.items()))
