"""Run the job on simulated hosts that share no disk, and kill one worker during the run.

`test_hosts.py` starts this program in a new network namespace, from which no other network is
reachable. The driver and MinIO run in it. The Kubernetes overlay's master and two of its workers
each run in a further namespace, which is attached to a bridge and has a private, empty file system
mounted over the test directory.
"""

import json
import os
import subprocess
import sys
import time
import urllib.request
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil
import yaml

from tests.ops.programs import K8S, load_manifest
from tests.support.cli import CLI_COMMAND
from tests.support.common import wait_until
from tests.support.servers.minio import Bucket, make_s3_variables, run_minio_server

DRIVER_ADDRESS = "10.77.0.1"
MASTER_ADDRESS = "10.77.0.2"
WORKER_ADDRESSES = ("10.77.0.3", "10.77.0.4")
MASTER_URL = f"spark://{MASTER_ADDRESS}:7077"
OVERLAY_MASTER_URL = "spark://athena-analytics-spark:7077"
BRIDGE_NAME = "hub"
TIMEOUT_SECONDS = 600
POLL_INTERVAL_SECONDS = 0.5

# The arguments are the directory to hide, the host's address, and the command. The script prints a
# line once its namespace exists, and reads one before it configures its network interface.
HOST_SETUP_SCRIPT = """
    set -e; echo; read _
    mount -t tmpfs tmpfs "$1"
    ip link set lo up; ip address add "$2/24" dev eth0; ip link set eth0 up
    shift 2; exec "$@" >&2
"""


def run_ip_command(arguments):
    """Run `ip` with the space-separated `arguments`."""
    subprocess.run(["ip", *arguments.split()], check=True)


def make_address_variables(address):
    """Return the environment variables that bind Spark to `address`."""
    return {"SPARK_LOCAL_HOSTNAME": address, "SPARK_LOCAL_IP": address}


def kill_process_tree(process):
    """Kill `process` and all its descendants, which simulates the failure of their host."""
    with suppress(psutil.NoSuchProcess):
        for member in [process, *process.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                member.kill()


@contextmanager
def run_host(directory, manifest_name, address, credentials, ready_message):
    """Run the container command of the Deployment in `manifest_name` on a new host at `address`.

    Yield its process once its log contains `ready_message`. It gets `credentials` only if the
    container declares `envFrom`.
    """
    *_, deployment = yaml.safe_load_all((K8S / "overlays/spark" / manifest_name).read_text())
    (container,) = deployment["spec"]["template"]["spec"]["containers"]
    replacements = {
        OVERLAY_MASTER_URL: MASTER_URL,
        "/tmp/work": str(directory / "work"),
        "2": "1",  # The worker's core count.
    }
    container_command = [
        replacements.get(argument, argument)
        for argument in container["command"] + container["args"]
    ]
    env = os.environ | {variable["name"]: variable.get("value") for variable in container["env"]}
    env |= make_address_variables(address)
    if "envFrom" in container:
        env |= credentials
    env |= dict.fromkeys(("TMPDIR", "SPARK_LOCAL_DIRS"), str(directory))
    env["JAVA_TOOL_OPTIONS"] = f"-Djava.io.tmpdir={directory} -XX:TieredStopAtLevel=1"
    env["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{env['PATH']}"
    setup_command = ["sh", "-c", HOST_SETUP_SCRIPT, "-", directory, address]
    command = ["unshare", "--net", "--mount", *setup_command, *container_command]
    log_path = directory / f"{address}.log"
    with (
        log_path.open("w") as log,
        psutil.Popen(
            command, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log
        ) as process,
    ):

        def is_ready_or_exited():
            return ready_message in log_path.read_text() or process.poll() is not None

        try:
            process.stdout.readline()
            interface = f"to{address[-1]}"
            run_ip_command(
                f"link add name {interface} type veth peer name eth0 netns {process.pid}"
            )
            run_ip_command(f"link set {interface} master {BRIDGE_NAME} up")
            os.write(process.stdin.fileno(), b"\n")
            wait_until(is_ready_or_exited, TIMEOUT_SECONDS)
            assert process.poll() is None, log_path.read_text()
            yield process
        finally:
            kill_process_tree(process)


def make_driver_variables(directory, staging_url, task_edges):
    """Return the overlay's job settings, adapted to this cluster and with an event log."""
    (generator,) = load_manifest("overlays/spark/kustomization.yaml")["configMapGenerator"]
    overlay_variables = dict(line.split("=", 1) for line in generator["literals"])
    spark_conf = json.loads(overlay_variables["ATHENA_ANALYTICS_SPARK_CONF"]) | {
        "spark.cores.max": 2,
        "spark.scheduler.minRegisteredResourcesRatio": 1,
        "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1",
        # The event log contains everything that the driver's web UI would show.
        "spark.eventLog.enabled": True,
        "spark.eventLog.dir": directory.as_uri(),
        "spark.eventLog.compress": False,
        "spark.eventLog.rolling.enabled": False,
    }
    return {
        **overlay_variables,
        **make_address_variables(DRIVER_ADDRESS),
        "ATHENA_ANALYTICS_SPARK_MASTER": MASTER_URL,
        "ATHENA_ANALYTICS_SPARK_STAGING": staging_url,
        "ATHENA_ANALYTICS_SPARK_CONF": json.dumps(spark_conf),
        "ATHENA_ANALYTICS_SPARK_TASK_EDGES": task_edges,
        "ATHENA_ANALYTICS_MEMORY_LIMIT": "1MB",
    }


def save_status_pages(directory):
    """Save the JSON status pages of the master and of the surviving worker in `directory`."""
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    addresses = {"master": f"{MASTER_ADDRESS}:8080", "worker": f"{WORKER_ADDRESSES[1]}:8081"}
    for name, address in addresses.items():
        with opener.open(f"http://{address}/json/") as response:
            (directory / f"{name}.page").write_bytes(response.read())


def main(directory, task_edges, *run_flags):
    """Run the scenario, and print the job's exit status and the remaining staging keys as JSON."""
    run_ip_command("link set lo up")
    run_ip_command(f"link add name {BRIDGE_NAME} type bridge")
    run_ip_command(f"address add {DRIVER_ADDRESS}/24 dev {BRIDGE_NAME}")
    run_ip_command(f"link set {BRIDGE_NAME} up")
    with ExitStack() as exit_stack:
        (directory / "minio").mkdir()
        endpoint = exit_stack.enter_context(run_minio_server(directory / "minio", DRIVER_ADDRESS))
        credentials = make_s3_variables(endpoint)
        bucket = Bucket.create_empty(endpoint)
        exit_stack.enter_context(
            run_host(directory, "master.yaml", MASTER_ADDRESS, credentials, "ALIVE")
        )
        workers = [
            exit_stack.enter_context(
                run_host(directory, "workers.yaml", address, credentials, "Successfully registered")
            )
            for address in WORKER_ADDRESSES
        ]
        env = os.environ | make_driver_variables(directory, bucket.get_url("staging"), task_edges)
        log = exit_stack.enter_context((directory / "driver.log").open("w"))
        driver = psutil.Popen(
            [*CLI_COMMAND, "run", *run_flags], env=env | credentials, stdout=log, stderr=log
        )
        exit_stack.callback(kill_process_tree, driver)

        def is_in_sweep_or_exited():
            """Detect the volume table, which a sweep writes between its two shuffles."""
            time.sleep(POLL_INTERVAL_SECONDS)
            if driver.poll() is not None:
                return True
            staged_keys = bucket.list_keys()
            return any("/volumes-" in key for key in staged_keys)

        wait_until(is_in_sweep_or_exited, TIMEOUT_SECONDS)
        kill_process_tree(workers[0])
        exit_status = driver.wait(TIMEOUT_SECONDS)
        save_status_pages(directory)
        print(json.dumps({"exit_status": exit_status, "remaining_keys": bucket.list_keys()}))


if __name__ == "__main__":
    main(Path(sys.argv[1]), *sys.argv[2:])
