"""The services, or engines, that a GAE client starts and stops."""

import secrets

from werkzeug.exceptions import NotFound

from athena_analytics.interfaces.engine.gae.responses import JobMetadata
from athena_analytics.interfaces.engine.workspace import MAX_QUOTED_CHARACTERS, Workspace

_MAX_SERVICES = 1000


class ServiceRegistry:
    """One user's services. A service is only an id that tags graphs and jobs in `workspace`."""

    def __init__(self, workspace: Workspace[JobMetadata]) -> None:
        self._workspace = workspace
        self._service_ids: list[str] = []

    def list_service_ids(self) -> list[str]:
        """Return the ids of the running services, oldest first."""
        return list(self._service_ids)

    def start_service(self) -> str:
        """Register a new service and return its id. Only the newest `_MAX_SERVICES` stay listed."""
        service_id = secrets.token_hex(4)
        with self._workspace.lock:
            self._service_ids = [*self._service_ids, service_id][-_MAX_SERVICES:]
        return service_id

    def require_service(self, service_id: str) -> None:
        """Raise NotFound unless the service `service_id` is running."""
        if service_id not in self._service_ids:
            raise NotFound(f"Service {service_id[:MAX_QUOTED_CHARACTERS]} does not exist.")

    def stop_service(self, service_id: str) -> None:
        """Unregister `service_id`, and delete the graphs and jobs that were created under it.

        Raises:
            ResourceNotFoundError: `service_id` is not registered, and has no graph or job.
        """
        workspace = self._workspace
        with workspace.lock:
            jobs = [job for job in workspace.list_jobs() if job.metadata.service_id == service_id]
            graph_names = [
                entry.name
                for entry in workspace.list_entries()
                if entry.metadata.service_id == service_id
            ]
            if not (jobs or graph_names):
                self.require_service(service_id)
            self._service_ids = [other for other in self._service_ids if other != service_id]
            for job in jobs:
                workspace.delete_job(job)
            for graph_name in graph_names:
                workspace.delete_graph(graph_name)
