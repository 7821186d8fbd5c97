"""The canonical string forms of community ids and owner names."""

import json

_CANONICAL_ENCODER = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), sort_keys=True)


def encode_community_id(community_id: object) -> str:
    """Return `community_id` as the canonical JSON by which it is stored, compared and looked up.

    Use no other encoder: they differ in key order and in the format of numbers such as 1e-7.
    """
    return _CANONICAL_ENCODER.encode(community_id)


def get_owner_name(value: object) -> str:
    """Return the tenant or user name for an attribute's `value`, or "" for None.

    `7`, `7.0` and `"7"` are the same owner.
    """
    if value is None:
        return ""
    if isinstance(value, str):
        return value
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return encode_community_id(value)
