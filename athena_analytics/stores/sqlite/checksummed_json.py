"""JSON with an embedded checksum, because SQLite does not detect a flipped bit in a value."""

from contextlib import suppress

from pydantic import BaseModel, ValidationError

from athena_analytics.snapshot.manifest import compute_checksum

_TRAILER_PREFIX = b',"checksum":"'
_TRAILER_SUFFIX = b'"}'
_TRAILER_BYTES = len(_TRAILER_PREFIX) + len(compute_checksum(b"")) + len(_TRAILER_SUFFIX)


def dump_with_checksum(model: BaseModel) -> str:
    """Return `model` as a JSON object whose last member is the checksum of all bytes before it."""
    unclosed_object = model.model_dump_json().encode()[:-1]
    return _append_trailer(unclosed_object).decode()


def parse_with_checksum[Model: BaseModel](
    model_type: type[Model], data: bytes | None
) -> Model | None:
    """Parse `data` as `model_type`, or return None if it is missing or corrupt.

    `data` comes from `dump_with_checksum`, or from a legacy format that stored no checksum.
    """
    data = data or b""
    has_trailer = data[-_TRAILER_BYTES:].startswith(_TRAILER_PREFIX)
    if has_trailer and _append_trailer(data[:-_TRAILER_BYTES]) != data:
        return None
    with suppress(ValidationError):
        return model_type.model_validate_json(data)
    return None


def _append_trailer(unclosed_object: bytes) -> bytes:
    return (
        unclosed_object
        + _TRAILER_PREFIX
        + compute_checksum(unclosed_object).encode()
        + _TRAILER_SUFFIX
    )
