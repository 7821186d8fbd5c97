"""Seeded random graphs of several users, which can be mutated between runs.

Every id, name and text of a user contains that user's marker, which occurs nowhere else. All users
share one vocabulary, so a query of one user would match the facts of all.
"""

import random
from dataclasses import dataclass, field

from athena_analytics.scopes import Scope
from tests.support.common import VERTEX_COLLECTIONS

SECONDS_PER_DAY = 86_400
START_TIMESTAMP = 1_700_000_000
WORDS = ["migraine", "docker", "sourdough", "marathon", "piano", "billing", "garden", "python"]
SCOPES = [
    Scope("acme", "alice"),
    Scope("acme", "zq1x-bob"),
    Scope("zq2x-globex", "alice"),
    Scope("", "zq3x-carol"),
    Scope("zq4x-initech", ""),
    Scope(),
]


@dataclass
class User:
    """The documents of one scope. `vertices` maps each `_id` to the other attributes."""

    scope: Scope
    marker: str
    rng: random.Random
    vertices: dict = field(default_factory=dict)
    edges: list = field(default_factory=list)
    conversation_count: int = 0

    @property
    def owner(self):
        """The keyword arguments that select this scope in a query."""
        return self.scope._asdict()

    def add_conversation(self):
        """Add 2 to 6 entities of one subject, with edges to the speaker and to older entities."""
        rng = self.rng
        self.conversation_count += 1
        day_start = START_TIMESTAMP + self.conversation_count * SECONDS_PER_DAY
        timestamp = day_start + rng.randrange(3600)
        speaker = self._add_vertex("Identities", "speaker")
        word = rng.choice(WORDS)
        existing_ids = [id_ for id_ in self.vertices if word in id_]
        added_ids = [
            self._add_vertex(rng.choice(VERTEX_COLLECTIONS), f"{word} {rng.randrange(12)}")
            for _ in range(rng.randint(2, 6))
        ]
        pairs = [(speaker, id_) for id_ in added_ids[:2]]
        pairs += [
            (id_, rng.choice(added_ids + existing_ids)) for id_ in added_ids for _ in range(2)
        ]
        pairs.append((added_ids[0], rng.choice(list(self.vertices))))
        self.edges += [
            {
                "_from": source,
                "_to": target,
                "relation": rng.choice(["USES", "STRUGGLES_WITH", "RELATES_TO"]),
                "context_nuance": f"{self.marker} said {rng.choice(WORDS)}",
                "weight": rng.randint(1, 3),
                "confidence": 0.9,
                "created_at": timestamp,
                "last_seen": timestamp,
                **self._get_owner_attributes(),
            }
            for source, target in pairs
        ]

    def delete_vertex(self, id_):
        """Delete the vertex `id_` and its edges."""
        del self.vertices[id_]
        self.edges = [edge for edge in self.edges if id_ not in (edge["_from"], edge["_to"])]

    def apply_random_change(self):
        """Add a conversation, delete or rename a vertex, or increment the weight of an edge."""
        rng = self.rng
        id_ = rng.choice(list(self.vertices)[1:])
        match rng.choice(["add", "add", "delete", "rename", "repeat"]):
            case "add":
                self.add_conversation()
            case "delete":
                self.delete_vertex(id_)
            case "rename":
                self.vertices[id_]["name"] += " renamed"
            case "repeat":
                rng.choice(self.edges)["weight"] += 1

    def _add_vertex(self, collection, name):
        id_ = f"{collection}/{self.marker}_{name.replace(' ', '_')}"
        self.vertices.setdefault(
            id_, {"name": f"{name} {self.marker}", **self._get_owner_attributes()}
        )
        return id_

    def _get_owner_attributes(self):
        names = {"tenant_id": self.scope.tenant, "user_id": self.scope.user}
        return {attribute: name for attribute, name in names.items() if name}


def make_users(seed, scopes=SCOPES):
    """Return a user with 3 to 10 conversations for each of `scopes`, generated from `seed`."""
    users = [
        User(Scope(*scope), f"zq{index}x", random.Random(f"{seed} {index}"))
        for index, scope in enumerate(scopes)
    ]
    for user in users:
        for _ in range(user.rng.randint(3, 10)):
            user.add_conversation()
    return users


def change_some_users(users, rng):
    """Apply a random change to between one and half of `users`, and return the changed ones."""
    changed_users = rng.sample(users, rng.randint(1, len(users) // 2))
    for user in changed_users:
        user.apply_random_change()
    return changed_users


def merge_documents(users):
    """Return the edges and the vertices of all `users`, in the forms of `write_export`."""
    edges = [edge for user in users for edge in user.edges]
    vertices = {id_: vertex for user in users for id_, vertex in user.vertices.items()}
    return edges, vertices


def find_markers(text, users):
    """Return the markers of those of `users` that occur in `text`."""
    return {user.marker for user in users if user.marker in text.lower()}
