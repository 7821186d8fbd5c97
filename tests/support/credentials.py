"""Athena's credentials for tests, and a graph of three users whose texts name their owner."""

import time

import jwt

from tests.support.service import TEST_API_KEY

JWT_SECRET = "a-secret-for-tests-" * 4
READ_KEY = "a-read-key"
TENANT_KEYS = "acme-key=acme, globex-key=globex,service-key=*"
SERVICE_OPTIONS = {"jwt_secret": JWT_SECRET, "tenant_keys": TENANT_KEYS, "read_key": READ_KEY}
# The marker occurs in every id, name and text of its scope, and in no other.
MARKERS = {("acme", "ann"): "zircon", ("acme", "bob"): "quartz", ("globex", "ann"): "basalt"}


def make_token(tenant="acme", user="ann", *, secret=JWT_SECRET, algorithm="HS256", **claims):
    """Return a JWT as Athena takes it. A claim that is None is left out."""
    claims = {"tenant_id": tenant, "user_id": user, "exp": time.time() + 3600} | claims
    present_claims = {name: value for name, value in claims.items() if value is not None}
    key = secret and jwt.Key.from_secret(secret, algorithm)
    return jwt.encode(present_claims, key, algorithm)


def make_owned_graph():
    """Return the edges and the vertices of one small star for each scope in `MARKERS`."""
    edges = []
    vertices = {}
    for (tenant, user), marker in MARKERS.items():
        owner = {"tenant_id": tenant, "user_id": user, "created_at": "2026-01-01T10:00:00Z"}
        speaker = f"Identities/{marker}"
        vertices[speaker] = {"name": "User", **owner}
        for word in ("kiln", "glaze", "wheel", "clay"):
            vertex = f"Concepts/{marker}_{word}"
            vertices[vertex] = {"name": f"{marker} {word}", **owner}
            attributes = {"relation": "RELATES_TO", "context_nuance": f"likes {marker}", **owner}
            edges.append({"_from": speaker, "_to": vertex, "sources": [word], **attributes})
    return edges, vertices


# The headers of each valid credential, and the scopes that it may read.
VALID_CREDENTIALS = {
    "operator": ({"X-API-Key": TEST_API_KEY}, set(MARKERS)),
    "read key": ({"X-API-Key": READ_KEY}, set(MARKERS)),
    "service key": ({"Authorization": "Bearer service-key"}, set(MARKERS)),
    "tenant key": ({"X-API-Key": "acme-key"}, {("acme", "ann"), ("acme", "bob")}),
    "token": ({"X-JWT-Token": make_token()}, {("acme", "ann")}),
    "token as JWT": ({"Authorization": f"JWT {make_token(algorithm='HS512')}"}, {("acme", "ann")}),
    "token as bearer": ({"Authorization": f"Bearer {make_token()}"}, {("acme", "ann")}),
    "service key and token": (
        {"X-API-Key": "service-key", "X-JWT-Token": make_token()},
        {("acme", "ann")},
    ),
    "token of unknown user": ({"X-JWT-Token": make_token(user="cleo")}, set()),
}
_INVALID_TOKENS = {
    "expired": make_token(exp=time.time() - 5),
    "no expiry": make_token(exp=None),
    "text as expiry": make_token(exp="soon"),
    "not yet valid": make_token(nbf=time.time() + 3000),
    "other secret": make_token(secret="another-secret-" * 4),
    "unsigned": make_token(secret=None, algorithm="none"),
    "no user": make_token(user=None),
    "empty tenant": make_token(tenant=""),
    "list as user": make_token(user=["ann", "bob"]),
    "malformed": "a.b.\xe9",
}
INVALID_CREDENTIALS = {
    "none": {},
    "unknown key": {"X-API-Key": "acme"},
    "expired beside key": {"X-API-Key": "acme-key", "X-JWT-Token": _INVALID_TOKENS["expired"]},
    "token of other tenant": {"X-API-Key": "globex-key", "X-JWT-Token": make_token()},
    **{name: {"X-JWT-Token": token} for name, token in _INVALID_TOKENS.items()},
}


def make_query_arguments(query, marker, topic_id):
    """Return the required arguments of `query`, about entities of the scope with `marker`."""
    entity_id = f"Concepts/{marker}_kiln"
    values = {
        "text": "kiln",
        "entity_id": entity_id,
        "id": entity_id,
        "ids": [entity_id],
        "source": entity_id,
        "target": f"Concepts/{marker}_clay",
        "community_id": str(topic_id),
        "stage": "degree",
    }
    return {p.name: values[p.name] for p in query.parameters if p.is_argument and p.name in values}
