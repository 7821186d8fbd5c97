"""Runs nginx on loopback with the shipped configuration and a temporary certificate."""

import shutil
import socket
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import pytest
import trustme

from tests.ops.programs import find_free_ports, run_daemon
from tests.support.common import wait_until

NGINX_CONFIG_PATH = Path(__file__).parents[3] / "proxy" / "nginx.conf"
NGINX_EXECUTABLE = shutil.which("nginx") or shutil.which("nginx", path="/usr/sbin")

requires_nginx = pytest.mark.skipif(NGINX_EXECUTABLE is None, reason="nginx is not installed")


class ProxyEndpoints(NamedTuple):
    """The URLs of the self-managed and the managed platform, and the CA file to trust."""

    url: str
    managed_url: str
    ca_path: str


@contextmanager
def run_nginx(directory, arango_url, engine_url):
    """Yield the ProxyEndpoints of an nginx in `directory` that forwards to the two URLs."""
    _write_certificates(directory)
    port, managed_port = find_free_ports(2)
    config_path = directory / "nginx.conf"
    replacements = {
        "server arangodb:8529": f"server {arango_url.removeprefix('http://')}",
        "server 127.0.0.1:6688": f"server {engine_url.removeprefix('http://')}",
        "listen 8529": f"listen 127.0.0.1:{port}",
        "listen 8829": f"listen 127.0.0.1:{managed_port}",
        "/etc/nginx/tls": str(directory),
    }
    config_path.write_text(_build_config(directory, replacements))
    executable = directory / "nginx"
    executable.symlink_to(NGINX_EXECUTABLE)  # The log is written next to the executable.

    with run_daemon(directory, executable, "-e", "stderr", "-c", config_path) as assert_running:

        def is_listening():
            assert_running()
            with socket.socket() as client_socket:
                return client_socket.connect_ex(("127.0.0.1", managed_port)) == 0

        wait_until(is_listening)
        yield ProxyEndpoints(
            url=f"https://127.0.0.1:{port}",
            managed_url=f"https://127.0.0.1:{managed_port}",
            ca_path=str(directory / "ca.pem"),
        )


def _write_certificates(directory):
    """Write a new CA, and a certificate and key for 127.0.0.1, to `directory`."""
    authority = trustme.CA()
    certificate = authority.issue_cert("127.0.0.1")
    authority.cert_pem.write_to_path(directory / "ca.pem")
    certificate.cert_chain_pems[0].write_to_path(directory / "tls.crt")
    certificate.private_key_pem.write_to_path(directory / "tls.key")


def _build_config(directory, replacements):
    """Return a complete nginx.conf around the shipped file, with `replacements` applied to it."""
    server_config = NGINX_CONFIG_PATH.read_text()
    for original, replacement in replacements.items():
        assert original in server_config
        server_config = server_config.replace(original, replacement)
    modules = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    temp_paths = "".join(f"{module}_temp_path {directory / module};" for module in modules)
    return (
        f"daemon off; master_process off; pid {directory / 'pid'}; error_log stderr; events {{}}\n"
        f"http {{ access_log off; {temp_paths}\n{server_config}}}"
    )
