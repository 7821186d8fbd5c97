"""A real HDFS cluster on loopback. Tests that use the `hdfs` fixture need the marker `hdfs`."""

import os
import secrets
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest
lazy from hdfs_native import Client

from tests.support.servers import java

RELEASE = "3.5.0"


class HdfsDirectory:
    """A new directory on `name_node`, with the methods of `tests.support.servers.minio.Bucket`."""

    def __init__(self, name_node):
        self.name_node = name_node
        self.client = Client(f"hdfs://{name_node}")
        self.path = f"/test-{secrets.token_hex(6)}"
        self.client.mkdirs(self.path)

    def get_url(self, key=""):
        """Return the `hdfs://` URL of `key`."""
        return f"hdfs://{self.name_node}{self.path}/{key}"

    def put_object(self, key, content):
        """Store `content`, which is bytes, a file or a directory, at `key`, and return its URL."""
        if isinstance(content, Path) and content.is_dir():
            for entry in content.iterdir():
                self.put_object(f"{key}/{entry.name}", entry)
        else:
            self.remove_object(key)
            with self.client.create(f"{self.path}/{key}") as file:
                file.write(content.read_bytes() if isinstance(content, Path) else content)
        return self.get_url(key)

    def get_object(self, key):
        """Return the content of the file `key`."""
        return self.client.read(f"{self.path}/{key}").read()

    def remove_object(self, key):
        """Delete the file `key`, if it exists."""
        self.client.delete(f"{self.path}/{key}")

    def list_keys(self):
        """Return the sorted keys of all files, at any depth."""
        statuses = self.client.list_status(self.path, recursive=True)
        paths = [status.path for status in statuses if not status.isdir]
        return sorted(path.removeprefix(f"{self.path}/") for path in paths)


def run_hadoop_fs(*arguments):
    """Return the output of `hadoop fs` with `arguments`. It is independent of the tested client."""
    command = [*_build_java_command(), "org.apache.hadoop.fs.FsShell", *map(str, arguments)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout


@contextmanager
def run_hdfs_cluster(directory):
    """Run a name node and a data node in `directory`, and yield their process and the address."""
    port = java.find_free_port()
    command = [*_build_java_command(), java.SERVERS_DIRECTORY / "MiniHdfs.java", str(port)]
    process = java.start_server(command, directory, (directory / "ready").exists)
    try:
        yield process, f"127.0.0.1:{port}"
    finally:
        process.kill()
        process.wait()


@pytest.fixture(scope="session")
def name_node(tmp_path_factory):
    """The address of the name node that all tests share."""
    pytest.importorskip("hdfs_native")
    with run_hdfs_cluster(tmp_path_factory.mktemp("hdfs")) as (_, address):
        yield address


@pytest.fixture
def hdfs(name_node, monkeypatch):
    """An empty HDFS directory. The developer's `HADOOP_*` variables are unset."""
    for name in list(os.environ):
        if name.startswith("HADOOP_"):
            monkeypatch.delenv(name)
    return HdfsDirectory(name_node)


@pytest.fixture(
    params=[pytest.param(name, marks=getattr(pytest.mark, name)) for name in ("s3", "hdfs")]
)
def remote(request):
    """An empty S3 bucket or an empty HDFS directory. The test runs once with each."""
    return request.getfixturevalue(request.param)


def _build_java_command():
    jars = java.fetch_jars("hdfs", RELEASE)
    jar_directory = jars[0].parent
    (jar_directory / "core-site.xml").write_text("<configuration/>")  # `hadoop fs` requires it.
    return ["java", *java.JVM_OPTIONS, "-cp", java.format_class_path([jar_directory, *jars])]
