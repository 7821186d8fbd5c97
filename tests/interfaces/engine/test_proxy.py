"""A GAE client's two workflows, replayed through nginx to the engine and a fake ArangoDB.

The requests, and their order, are those of graph-analytics-orchestrator 1.2.0.
"""

import re

import networkx as nx
import pytest
import requests
from arango import ArangoClient

from tests.interfaces.engine.harness import REQUEST_TIMEOUT_SECONDS
from tests.interfaces.engine.proxy import NGINX_CONFIG_PATH, requires_nginx, run_nginx
from tests.interfaces.engine.users import COLLECTION_FIELDS, DATABASE, GRAPH, PASSWORDS
from tests.ops.programs import load_manifest
from tests.support.common import wait_until
from tests.support.service import TEST_API_KEY

MANAGEMENT_PREFIX = "/graph-analytics/api/graphanalytics/v1"
CREDENTIALS = {"username": "ann", "password": PASSWORDS["ann"]}


class OrchestratorClient:
    """Sends the orchestrator's requests through `proxy`, with the bearer `token` if it is set."""

    def __init__(self, proxy):
        self._proxy = proxy
        self.token = None

    def send_request(self, method, url, body=None):
        headers = {"Authorization": f"bearer {self.token}"} if self.token else {}
        with requests.Session() as session:
            session.trust_env = False
            session.verify = self._proxy.ca_path
            return session.request(
                method, url, json=body, headers=headers, timeout=REQUEST_TIMEOUT_SECONDS
            )

    def request_json(self, method, url, body=None):
        """Send a request, assert that its status is 200, and return the parsed body."""
        response = self.send_request(method, url, body)
        assert response.status_code == 200, response.text
        return response.json()

    def fetch_token(self):
        """Return ArangoDB's JWT for `CREDENTIALS`."""
        return self.request_json("POST", f"{self._proxy.url}/_open/auth", CREDENTIALS)["jwt"]

    def open_database(self):
        """Return the database, opened with python-arango as the orchestrator does at start-up."""
        driver = ArangoClient(self._proxy.url, verify_override=self._proxy.ca_path)
        system_database = driver.db("_system", **CREDENTIALS, verify=True)
        assert system_database.version()
        assert DATABASE in system_database.databases()
        return driver.db(DATABASE, **CREDENTIALS, verify=True)

    def run_job(self, engine_url, route, body):
        """Post `body` to `route`, wait until the job succeeds, and return the post's response."""
        response = self.request_json("POST", f"{engine_url}/v1/{route}", body)

        def is_job_done():
            job = self.request_json("GET", f"{engine_url}/v1/jobs/{response['job_id']}")
            assert not job["error"], job["error_message"]
            return job["progress"] >= job["total"] > 0

        wait_until(is_job_done)
        return response

    def run_pagerank_workflow(self, engine_url, collection):
        """Load `GRAPH`, store its PageRank in `collection`, and assert that the ranks are right."""
        load_body = {"database": DATABASE, **COLLECTION_FIELDS}
        graph_id = self.run_job(engine_url, "loaddata", load_body)["graph_id"]
        graph = self.request_json("GET", f"{engine_url}/v1/graphs/{graph_id}")
        assert (graph["vertex_count"], graph["edge_count"]) == (len(GRAPH), GRAPH.size())
        pagerank_body = {"graph_id": graph_id, "damping_factor": 0.85, "maximum_supersteps": 100}
        job_id = self.run_job(engine_url, "pagerank", pagerank_body)["job_id"]
        store_body = {
            "database": DATABASE,
            "target_collection": collection.name,
            "job_ids": [job_id],
            "attribute_names": ["rank"],
            "parallelism": 8,
            "batch_size": 10_000,
        }
        self.run_job(engine_url, "storeresults", store_body)
        actual = {document["id"]: document["rank"] for document in collection.documents.values()}
        assert actual == pytest.approx(nx.pagerank(GRAPH, tol=1e-12, max_iter=1000), abs=1e-6)


@pytest.fixture(scope="module")
def proxy(multi_user_arango, multi_user_engine, tmp_path_factory):
    directory = tmp_path_factory.mktemp("nginx")
    with run_nginx(directory, multi_user_arango.url, multi_user_engine.url) as endpoints:
        yield endpoints


@pytest.fixture
def orchestrator(multi_user_arango, proxy, monkeypatch):
    for variable in ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"):  # They would override the test's CA.
        monkeypatch.delenv(variable, raising=False)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    # The fake server does not implement the route that lists databases.
    database_list = {"error": False, "code": 200, "result": [DATABASE]}
    multi_user_arango.inject_fault(
        lambda *_: (200, database_list), lambda request: request.path == "/_api/database"
    )
    yield OrchestratorClient(proxy)
    multi_user_arango.clear_faults()


@requires_nginx
@pytest.mark.parametrize("lists_services_first", [False, True])
def test_self_managed_workflow_through_proxy_stores_ranks(
    multi_user_arango, proxy, orchestrator, lists_services_first
):
    """The orchestrator starts a service immediately. A direct call first lists the services."""
    collection = multi_user_arango.database.create_collection(
        f"self_managed_{lists_services_first}"
    )
    database = orchestrator.open_database()
    platform_url = f"{proxy.url}/gen-ai/v1"
    orchestrator.token = orchestrator.fetch_token()
    if lists_services_first:
        response = orchestrator.request_json("POST", f"{platform_url}/list_services")
        assert response == {"services": []}
    response = orchestrator.request_json("POST", f"{platform_url}/graphanalytics", {})
    service_id = response["serviceInfo"]["serviceId"]
    engine_url = f"{proxy.url}/gral/{service_id.split('-')[-1]}"
    if lists_services_first:
        assert orchestrator.request_json("GET", f"{engine_url}/v1/version")["version"]
    orchestrator.run_pagerank_workflow(engine_url, collection)
    assert database.collection(collection.name).count() == len(GRAPH)
    orchestrator.request_json("DELETE", f"{platform_url}/service/{service_id}")
    assert orchestrator.request_json("GET", f"{engine_url}/v1/graphs") == []


@requires_nginx
@pytest.mark.parametrize("token_kind", ["api_key", "user_jwt"])
def test_managed_workflow_through_proxy_stores_ranks(
    multi_user_arango, proxy, orchestrator, token_kind
):
    """The orchestrator reads its token from ARANGO_GRAPH_TOKEN."""
    collection = multi_user_arango.database.create_collection(f"managed_{token_kind}")
    orchestrator.token = TEST_API_KEY if token_kind == "api_key" else orchestrator.fetch_token()
    database = orchestrator.open_database()
    api_url = proxy.managed_url + MANAGEMENT_PREFIX
    assert orchestrator.request_json("GET", f"{api_url}/api-version")["major"] == 1
    assert orchestrator.request_json("GET", f"{api_url}/enginesizes")["items"]
    assert orchestrator.request_json("GET", f"{api_url}/engines") == {"items": []}
    body = {"type_id": "gral", "size_id": "e16"}
    engine_id = orchestrator.request_json("POST", f"{api_url}/engines", body)["id"]
    status = orchestrator.request_json("GET", f"{api_url}/engines/{engine_id}")["status"]
    engine_url = f"{proxy.managed_url}/graph-analytics/engines/{engine_id}"
    assert status == {"is_started": True, "succeeded": True, "endpoint": engine_url}
    assert orchestrator.request_json("GET", f"{engine_url}/v1/version")["version"]
    orchestrator.run_pagerank_workflow(engine_url, collection)
    assert database.collection(collection.name).count() == len(GRAPH)
    orchestrator.request_json("DELETE", f"{api_url}/engines/{engine_id}")
    assert orchestrator.request_json("GET", f"{api_url}/engines") == {"items": []}
    assert orchestrator.request_json("GET", f"{engine_url}/v1/jobs") == []


@requires_nginx
def test_unauthenticated_request_through_proxy_returns_401(proxy, orchestrator):
    for url in (f"{proxy.url}/gral/any/v1/jobs", f"{proxy.managed_url}{MANAGEMENT_PREFIX}/engines"):
        assert orchestrator.send_request("GET", url).json()["error_code"] == 401


def test_http_route_matches_nginx_and_engine_port():
    backend_by_path = {
        match["path"]["value"]: rule["backendRefs"]
        for rule in load_manifest("overlays/engine/httproute.yaml")["spec"]["rules"]
        for match in rule["matches"]
    }
    service_manifest = load_manifest("overlays/engine/service.yaml")
    (port,) = service_manifest["spec"]["ports"]
    location_match = re.search(r"location ~ \^/\((.*?)\)", NGINX_CONFIG_PATH.read_text())
    path_segments = location_match[1].split("|")
    engine_backend = [{"name": service_manifest["metadata"]["name"], "port": port["port"]}]
    assert backend_by_path.pop("/") == [{"name": "arangodb", "port": 8529}]
    assert backend_by_path == {f"/{segment}": engine_backend for segment in path_segments}
    pod = load_manifest("overlays/engine/deployment.yaml")["spec"]["template"]
    (container,) = pod["spec"]["containers"]
    assert service_manifest["spec"]["selector"] == pod["metadata"]["labels"]
    listening_port = int(container["args"][container["args"].index("--port") + 1])
    assert container["ports"] == [{"name": port["targetPort"], "containerPort": listening_port}]


def test_http_route_timeouts_match_nginx():
    rules = load_manifest("overlays/engine/httproute.yaml")["spec"]["rules"]
    directives = dict(re.findall(r"(\w+) (\w+);", NGINX_CONFIG_PATH.read_text()))
    assert {rule["timeouts"]["request"] for rule in rules} == {directives["proxy_read_timeout"]}
