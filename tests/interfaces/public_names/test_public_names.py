"""The public names, on which users' programs depend, match the files in `golden/`.

After an intended change, run these tests with `UPDATE_GOLDEN_FILES=1` and review the diff.
A changed or removed line requires an upgrade step in the changelog.
"""

import annotationlib
import asyncio
import inspect
import os
from pathlib import Path

import pytest
import typer

import athena_analytics
from athena_analytics.algorithms.catalogue import get_all_stages
from athena_analytics.errors import ErrorCode
from athena_analytics.interfaces.cli.main import create_application
from athena_analytics.interfaces.http.app import create_app
from athena_analytics.interfaces.python.answer import Answer
from athena_analytics.interfaces.python.result import Result
from athena_analytics.interfaces.python.settings import ReadingSettings, RunSettings, SearchSettings
from athena_analytics.interfaces.web.credentials import Caller
from athena_analytics.interfaces.web.lookup_audit import LookupAudit
from athena_analytics.pipeline import wiring
from athena_analytics.queries.catalogue import QUERIES
from athena_analytics.settings.arango import ArangoSettings
from athena_analytics.settings.engine import EngineSettings
from athena_analytics.settings.hugegraph import HugeGraphSettings
from athena_analytics.settings.job import JobSettings
from athena_analytics.settings.service import ServiceSettings
from athena_analytics.settings.spark import SparkSettings
from tests.support.job_harness import make_named_cliques
lazy from athena_analytics.interfaces.mcp.server import create_server

GOLDEN_DIRECTORY = Path(__file__).with_name("golden")


def assert_matches_golden_file(file_name, names_by_subject):
    """Assert that `file_name` lists each key of `names_by_subject`, with its names indented."""
    lines = []
    for subject, names in names_by_subject.items():
        lines += [subject, *(f"  {name}" for name in names)]
    path = GOLDEN_DIRECTORY / file_name
    if os.environ.get("UPDATE_GOLDEN_FILES"):
        path.write_text("".join(f"{line}\n" for line in lines))
    assert lines == path.read_text().splitlines()


def format_signature(function):
    """Return the signature of `function` with its defaults, and without annotations."""
    signature = inspect.signature(function, annotation_format=annotationlib.Format.STRING)
    parameters = [
        parameter.replace(annotation=parameter.empty) for parameter in signature.parameters.values()
    ]
    return str(inspect.Signature(parameters))


def format_cli_parameter(parameter):
    """Return the flags of the Click `parameter` if it is an option, else its metavar."""
    if parameter.param_type_name == "option":
        return " ".join([*parameter.opts, *parameter.secondary_opts])
    return parameter.metavar


def get_variable_name(model, field_name):
    """Return the environment variable of the field `field_name` of the settings `model`."""
    alias = model.model_fields[field_name].validation_alias
    return (alias or model.model_config["env_prefix"] + field_name).upper()


@pytest.fixture
def client(job):
    settings = job.make_settings()
    return create_app(
        settings, ServiceSettings(), wiring.open_storage(settings), None
    ).test_client()


def test_commands_and_flags_match_golden_file():
    parameters = {}
    for name in typer.main.get_command(create_application([])).commands:
        command = typer.main.get_command(create_application([name])).commands[name]
        parameters[name] = [format_cli_parameter(parameter) for parameter in command.params]
    assert_matches_golden_file("commands.txt", parameters)


def test_routes_and_operation_ids_match_golden_file(client):
    parameters = {
        f"{operation['operationId']} {method.upper()} {path}": [
            parameter["name"] for parameter in operation["parameters"]
        ]
        for path, operations in client.get("/openapi.json").json["paths"].items()
        for method, operation in operations.items()
    }
    assert_matches_golden_file("routes.txt", parameters)


def test_json_schemas_and_fields_match_golden_file(client):
    schemas = client.get("/openapi.json").json["components"]["schemas"]
    fields = {name: sorted(schema.get("properties", ())) for name, schema in schemas.items()}
    assert_matches_golden_file("schemas.txt", fields)


def test_error_codes_match_golden_file():
    assert_matches_golden_file("error_codes.txt", dict.fromkeys(sorted(map(str, ErrorCode)), ()))


def test_metrics_match_golden_file(job, client):
    job.run(make_named_cliques("ab"))
    lines = client.get("/metrics").text.splitlines()
    families = sorted(line.removeprefix("# TYPE ") for line in lines if line.startswith("# TYPE "))
    assert_matches_golden_file("metrics.txt", dict.fromkeys(families, ()))


def test_mcp_tools_match_golden_file(job):
    mcp = pytest.importorskip("mcp")

    async def list_tools():
        async with mcp.Client(
            create_server(job.storage, lambda _: Caller("operator"), LookupAudit())
        ) as client:
            return (await client.list_tools()).tools

    parameters = {tool.name: tool.input_schema["properties"] for tool in asyncio.run(list_tools())}
    assert len(parameters) == len(QUERIES)
    assert_matches_golden_file("mcp_tools.txt", parameters)


def test_python_interface_matches_golden_file():
    exports = {name: getattr(athena_analytics, name) for name in athena_analytics.__all__}
    names = {
        name: [format_signature(value)] if inspect.isfunction(value) else []
        for name, value in exports.items()
    }
    for class_ in (athena_analytics.Graph, Result, Answer):
        for name in sorted(name for name in vars(class_) if not name.startswith("_")):
            member = getattr(class_, name)
            signatures = [format_signature(member)] if callable(member) else []
            names[f"{class_.__name__}.{name}"] = signatures
    keyword_types = {
        "from_files": ReadingSettings,
        "find_communities": SearchSettings,
        "run_job": RunSettings,
    }
    for name, typed_dict in keyword_types.items():
        names[f"keywords of {name}"] = sorted(typed_dict.__annotations__)
    assert_matches_golden_file("python.txt", names)


def test_exported_tables_match_golden_file(job):
    job.run(make_named_cliques("ab"))
    result = athena_analytics.open_result(job.state)
    columns = {
        name: result.table(name).column_names for name in ("entities", "topics", "edges", "changes")
    }
    assert_matches_golden_file("tables.txt", columns)


def test_stages_and_parameters_match_golden_file():
    parameters = {
        " ".join([name, *stage.aliases]): stage.params.model_fields
        for name, stage in get_all_stages().items()
    }
    assert_matches_golden_file("stages.txt", parameters)


def test_environment_variables_match_golden_file():
    models = (
        JobSettings,
        ArangoSettings,
        ServiceSettings,
        EngineSettings,
        HugeGraphSettings,
        SparkSettings,
    )
    variables = {get_variable_name(model, name) for model in models for name in model.model_fields}
    assert_matches_golden_file("variables.txt", dict.fromkeys(sorted(variables), ()))
