"""A real S3 server on loopback. Tests that use the `s3` fixture need the marker `s3`."""

import os
import secrets
import shutil
import socket
import subprocess
import time
import urllib.request
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import pytest
lazy from pyarrow.fs import FileSelector, S3FileSystem

ACCESS_KEY = "test-access-key"
SECRET_KEY = "test-secret-key-4f9a"
MISSING_MINIO_MESSAGE = "needs `minio` on PATH, from conda-forge's minio-server"
_REGION = "us-east-1"
_STARTUP_TIMEOUT_SECONDS = 120
_REQUEST_TIMEOUT_SECONDS = 5
_POLL_INTERVAL_SECONDS = 0.1


def make_s3_variables(endpoint):
    """Return all `AWS_*` variables for `endpoint`, so that no client queries a metadata service."""
    return {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_REGION": _REGION,
        "AWS_DEFAULT_REGION": _REGION,
        "AWS_ACCESS_KEY_ID": ACCESS_KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
        "AWS_EC2_METADATA_DISABLED": "true",
    }


def set_s3_environment(endpoint, monkeypatch):
    """Replace the developer's AWS and Hadoop variables by those for `endpoint`."""
    for name in list(os.environ):
        if name.startswith(("AWS_", "HADOOP_", "ARROW_LIBHDFS")):
            monkeypatch.delenv(name)
    for name, value in make_s3_variables(endpoint).items():
        monkeypatch.setenv(name, value)


@dataclass(frozen=True)
class Bucket:
    """A test bucket, with a `client` that is independent of the tested one."""

    endpoint: str
    name: str
    client: object

    @classmethod
    def create_empty(cls, endpoint):
        """Create a bucket with a random name on the server at `endpoint`."""
        client = S3FileSystem(
            access_key=ACCESS_KEY,
            secret_key=SECRET_KEY,
            region=_REGION,
            endpoint_override=endpoint,
            allow_bucket_creation=True,
        )
        name = f"test-{secrets.token_hex(6)}"
        client.create_dir(name)
        return cls(endpoint, name, client)

    def get_url(self, key=""):
        """Return the `s3://` URL of `key`."""
        return f"s3://{self.name}/{key}"

    def put_object(self, key, content):
        """Store `content`, which is bytes, a file or a directory, at `key`, and return its URL."""
        if isinstance(content, Path) and content.is_dir():
            for entry in content.iterdir():
                self.put_object(f"{key}/{entry.name}", entry)
        else:
            with self.client.open_output_stream(f"{self.name}/{key}", compression=None) as stream:
                stream.write(content.read_bytes() if isinstance(content, Path) else content)
        return self.get_url(key)

    def get_object(self, key):
        """Return the content of the object `key`."""
        with self.client.open_input_file(f"{self.name}/{key}") as file:
            return file.read()

    def remove_object(self, key):
        """Delete the object `key`."""
        self.client.delete_file(f"{self.name}/{key}")

    def list_keys(self):
        """Return the sorted keys of all objects."""
        entries = self.client.get_file_info(FileSelector(self.name, recursive=True))
        return sorted(entry.path.partition("/")[2] for entry in entries if entry.is_file)


@contextmanager
def run_minio_server(directory, host="127.0.0.1"):
    """Run a server on `host` that stores its objects in `directory`, and yield its endpoint."""
    with socket.create_server((host, 0)) as probe:
        address = f"{host}:{probe.getsockname()[1]}"
    environment = {
        "PATH": os.environ["PATH"],
        "HOME": str(directory),
        "MINIO_UPDATE": "off",
        "MINIO_BROWSER": "off",
        "MINIO_ROOT_USER": ACCESS_KEY,
        "MINIO_ROOT_PASSWORD": SECRET_KEY,
    }
    command = ["minio", "server", "--quiet", "--address", address, str(directory / "objects")]
    log_path = directory / "log"
    with log_path.open("w") as log:
        process = subprocess.Popen(command, env=environment, stdout=log, stderr=log)
    try:
        endpoint = f"http://{address}"
        deadline = time.monotonic() + _STARTUP_TIMEOUT_SECONDS
        while not _is_healthy(endpoint):
            if process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"MinIO did not start: {log_path.read_text()}")
            time.sleep(_POLL_INTERVAL_SECONDS)
        yield endpoint
    finally:
        process.kill()
        process.wait()


@pytest.fixture(scope="session")
def minio(tmp_path_factory):
    """The endpoint of the server that all tests share."""
    if not shutil.which("minio"):
        pytest.skip(MISSING_MINIO_MESSAGE)
    with run_minio_server(tmp_path_factory.mktemp("minio")) as endpoint:
        yield endpoint


@pytest.fixture
def s3(minio, monkeypatch):
    """An empty bucket. The environment is configured for its server."""
    set_s3_environment(minio, monkeypatch)
    return Bucket.create_empty(minio)


@pytest.fixture
def unreachable_s3(monkeypatch):
    """A loopback address that refuses connections, and is configured as the S3 endpoint."""
    with socket.socket() as bound_socket:
        bound_socket.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{bound_socket.getsockname()[1]}"
        set_s3_environment(f"http://{address}", monkeypatch)
        yield address


def _is_healthy(endpoint):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    health_url = f"{endpoint}/minio/health/cluster"
    with suppress(OSError), opener.open(health_url, timeout=_REQUEST_TIMEOUT_SECONDS):
        return True
    return False
