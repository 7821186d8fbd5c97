"""The dashboard's route. The page contains no data: it fetches that from the API, with the key."""

from contextlib import suppress

from flask import Blueprint, Response, request

from athena_analytics.algorithms.catalogue import get_all_stages
from athena_analytics.errors import UsageError
from athena_analytics.interfaces.report import page
from athena_analytics.interfaces.web.access import public
from athena_analytics.pipeline import wiring
from athena_analytics.settings.job import JobSettings


def create_blueprint(settings: JobSettings, *, has_api_key: bool) -> Blueprint:
    """Return the blueprint of `GET /`. If `has_api_key`, the page first prompts for the key."""
    blueprint = Blueprint("dashboard", __name__)
    page_config = {
        "live": True,
        "keyed": has_api_key,
        "always": [flag for flag in ("dry_run", "allow_shrink") if getattr(settings, flag)],
        "stages": _describe_available_stages(settings),
    }
    # The page is rendered only once, because unauthenticated clients can request it.
    html = page.render_page(page_config).encode()

    @blueprint.get("/")
    @public
    def get_dashboard() -> Response:
        headers = {"Cache-Control": "no-cache", "X-Frame-Options": "DENY"}
        response = Response(html, mimetype="text/html", headers=headers)
        response.add_etag()
        response.make_conditional(request)
        return response

    return blueprint


def _describe_available_stages(settings: JobSettings) -> dict[str, object]:
    """Describe each stage that can run under `settings` with no parameter but `source`."""
    descriptions: dict[str, object] = {}
    for name, stage in sorted(get_all_stages().items()):
        source_field = stage.params.model_fields.get("source")
        needs_source = source_field is not None and source_field.is_required()
        stage_params = {"source": "any"} if needs_source else {}
        with suppress(UsageError):
            wiring.check_request(settings.override_stages([name], {name: stage_params}))
            descriptions[name] = {"description": stage.description, "needs_source": needs_source}
    return descriptions
