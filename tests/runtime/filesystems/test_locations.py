"""Paths and URLs support the same operations, and errors never contain credentials."""

import pickle
import random
import sys
from pathlib import Path

import pytest

from athena_analytics.errors import ErrorCode, UsageError
from athena_analytics.runtime import filesystems
from athena_analytics.runtime.filesystems import LocationError, Url, parse_location

pytestmark = pytest.mark.usefixtures("unreachable_s3")

SECRET = "hunter2"


@pytest.fixture(
    params=[
        "disk",
        pytest.param("s3", marks=pytest.mark.s3),
        pytest.param("hdfs", marks=pytest.mark.hdfs),
    ]
)
def directory(request, tmp_path):
    """A directory that does not exist yet, on each kind of file system."""
    if request.param == "disk":
        return tmp_path / "top"
    return parse_location(request.getfixturevalue(request.param).get_url("top"))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("S3://b/a b//é%20@1.csv/", Url("s3", "b", "a b/é%20@1.csv")),
        ("s3://b", Url("s3", "b", "")),
        ("hdfs://node:8020/a", Url("hdfs", "node:8020", "a")),
        ("hdfs:///a", Url("hdfs", "", "a")),
        ("hugegraph://memory", Url("hugegraph", "DEFAULT", "memory")),
        ("hugegraph://space/memory/", Url("hugegraph", "space", "memory")),
        ("export:1/edges.csv", Path("export:1/edges.csv")),
    ],
)
def test_parsed_location_round_trips_through_string_and_pickle(text, expected):
    assert parse_location(text) == expected
    assert parse_location(str(expected)) == expected
    assert pickle.loads(pickle.dumps(expected)) == expected


@pytest.mark.parametrize(
    ("url", "expected_keyword"),
    [
        (f"s3://key:{SECRET}@b/x", "login"),
        (f"s3://key:{SECRET}/more@b/x", "login"),
        (f"hdfs://{SECRET}@127.0.0.1/x", "login"),
        (f"s3://b/x?X-Amz-Signature={SECRET}", "query"),
        (f"gs://key:{SECRET}@b/x", "gs://"),
        (f"hugegraph://me:{SECRET}@127.0.0.1:8080/graph", "HUGEGRAPH_URL"),
        (f"s3:///{SECRET}", "s3://bucket/path"),
        (f"s3://b/../{SECRET}", "`..`"),
        (Path(f"s3://key:{SECRET}@b/x"), "slashes"),
    ],
)
def test_invalid_url_is_rejected_without_being_quoted(url, expected_keyword):
    with pytest.raises(UsageError) as raised:
        parse_location(url)
    assert raised.value.code == ErrorCode.INVALID_ARGUMENT
    assert expected_keyword in str(raised.value)
    assert SECRET not in str(raised.value)


def test_written_file_can_be_listed_read_at_any_offset_and_removed(directory):
    rng = random.Random(0)
    content = rng.randbytes(3_000_000)
    file = directory / "in" / "a é+%20#;.gz"
    filesystems.make_directory(file.parent)
    with filesystems.open_output(file) as stream:
        stream.write(content)
    assert filesystems.is_directory(directory)
    assert not filesystems.is_directory(file)
    assert filesystems.list_directory(directory) == ["in"]
    assert filesystems.list_directory(file.parent) == [file.name]
    assert filesystems.get_file_status(file).size == len(content)
    with filesystems.open_input(file) as stream:
        assert stream.read() == content
        for _ in range(30):
            offset = rng.randrange(len(content) + 9)
            byte_count = rng.randrange(300_000)
            stream.seek(offset)
            assert stream.read(byte_count) == content[offset : offset + byte_count]
    filesystems.remove_directory(directory)
    with pytest.raises(LocationError) as raised:
        filesystems.get_file_status(file)
    assert raised.value.code == ErrorCode.FILE_NOT_FOUND
    assert str(file) in str(raised.value)


def test_unreachable_s3_endpoint_raises_connection_error():
    with pytest.raises(LocationError, match="s3://bucket/x") as raised:
        filesystems.is_directory(parse_location("s3://bucket/x"))
    assert raised.value.code == ErrorCode.CONNECTION_FAILED


def test_s3_endpoint_with_login_is_rejected_without_being_quoted(unreachable_s3, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://me:{SECRET}@{unreachable_s3}")
    with pytest.raises(LocationError, match="AWS_ENDPOINT_URL") as raised:
        filesystems.is_directory(parse_location("s3://bucket/x"))
    assert raised.value.code == ErrorCode.INVALID_SETTING
    assert SECRET not in str(raised.value)


def test_hdfs_url_without_client_package_raises_missing_dependency(unreachable_s3, monkeypatch):
    monkeypatch.setitem(sys.modules, "hdfs_native", None)
    with pytest.raises(LocationError, match="`hdfs`") as raised:
        filesystems.list_directory(parse_location(f"hdfs://{unreachable_s3}/graph"))
    assert raised.value.code == ErrorCode.MISSING_DEPENDENCY


def test_file_operation_on_hugegraph_url_is_unsupported():
    with pytest.raises(LocationError, match="hugegraph://DEFAULT/memory") as raised:
        filesystems.get_file_status(parse_location("hugegraph://memory"))
    assert raised.value.code == ErrorCode.UNSUPPORTED
