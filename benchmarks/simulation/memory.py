"""A simulation of conversations, converted to a graph by the rules of Athena's extractor.

A conversation mentions a few members of one subject. It links most of them to the person, many to
the subject's project and some to each other, and occasionally adds an unrelated entity. A person is
therefore adjacent to almost every entity that they have mentioned.

The generated data depends on the order of the calls to the random generator.
"""

import itertools
import json
import random
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from benchmarks.simulation import subjects as subject_data

SIMULATED_DAYS = 90
_START_TIME = datetime(2025, 10, 3, tzinfo=UTC)  # Fixed, so that the graph is reproducible.
_CONVERSATIONS_PER_DAY = 6
_CONVERSATION_SECONDS_OF_DAY = range(25_000, 80_000)
_MIN_MENTIONS = 3
_MAX_MENTIONS = 6
_RANK_OFFSET = 4  # A larger offset makes a subject's members more equally likely.
_CONFIDENCE_LOW_HIGH_MODE = (0.4, 1, 0.95)

_ALIAS_PROBABILITY = 0.35
_GENERIC_TOOL_PROBABILITY = 0.2
_EXTRACTION_ERROR_PROBABILITY = 0.1
_PERSON_TO_PROJECT_PROBABILITY = 0.7
_INCIDENTAL_CONCEPT_PROBABILITY = 0.35
_PERSON_TO_MEMBER_PROBABILITY = 0.9
_PROJECT_TO_MEMBER_PROBABILITY = 0.6
_MEMBER_TO_MEMBER_PROBABILITY = 0.12

# Sampling weights of subjects. A steady subject has weight 1.
_GROWING_SUBJECT_WEIGHT_GAIN = 3
_ABANDONED_SUBJECT_WEIGHT = 2

type _Fact = tuple[str, str, str]  # The source's id, the target's id and the relation.


class SimulatedMemory:
    """A simulated memory graph after `days` days, with its ground truth.

    For a given `seed`, the graph of a later day extends that of an earlier day.

    Attributes:
        end_time: The end of the last day.
        vertices: The vertex documents, by id.
        edges: The edge documents, by source, target and relation.
        projects_by_vertex: For each vertex id, the projects of the subjects that it belongs to.
        People,
            generic tools and incidental concepts have none, and a true bridge has several.
        duplicate_pairs: The pairs of ids that denote the same entity.
        similar_name_pairs: The pairs of ids that have similar names but denote different entities.
    """

    def __init__(self, days: int = SIMULATED_DAYS, seed: int = 1) -> None:
        self.end_time = _START_TIME + timedelta(days=days)
        self.vertices: dict[str, dict[str, Any]] = {}
        self.edges: dict[_Fact, dict[str, Any]] = {}
        self._rng = random.Random(seed)
        self._names_by_id: dict[str, str] = {}
        # For each member's id, that id followed by the id of any alias.
        self._variant_ids: dict[str, list[str]] = {}
        self._member_ids = {
            subject: self._register_members(subject) for subject in subject_data.SUBJECTS
        }
        for day in range(days):
            self._simulate_day(day)

        self.projects_by_vertex = self._map_vertices_to_projects()
        self.duplicate_pairs = self._select_existing_pairs(self._variant_ids.values())
        ids_by_name = {self._names_by_id[member_id]: member_id for member_id in self._variant_ids}
        self.similar_name_pairs = self._select_existing_pairs(
            [ids_by_name[name] for name in names] for names in subject_data.SIMILAR_NAME_PAIRS
        )

    def write_collections(self, directory: Path) -> Path:
        """Write each collection to `directory` as arangoexport does, and return `directory`."""
        collections = defaultdict(list, MemoryEdges=list(self.edges.values()))
        for vertex_id, document in self.vertices.items():
            collections[vertex_id.partition("/")[0]].append(document)
        directory.mkdir(parents=True, exist_ok=True)
        for name, documents in collections.items():
            json_lines = "".join(json.dumps(document) + "\n" for document in documents)
            (directory / f"{name}.jsonl").write_text(json_lines)
        return directory

    def _map_vertices_to_projects(self) -> dict[str, set[str]]:
        """Return, for each vertex id, the projects of the subjects that have it as a member."""
        projects: dict[str, set[str]] = {vertex_id: set() for vertex_id in self.vertices}
        for subject, member_ids in self._member_ids.items():
            for member_id in member_ids:
                for vertex_id in self._variant_ids[member_id]:
                    if vertex_id in projects:
                        projects[vertex_id].add(subject.project)
        return projects

    def _select_existing_pairs(self, id_groups: Iterable[list[str]]) -> set[frozenset[str]]:
        """Return the `id_groups` that consist of two ids, both of which are vertices."""
        pairs = (frozenset(ids) for ids in id_groups if len(ids) == 2)
        return {pair for pair in pairs if pair <= self.vertices.keys()}

    def _register_entity(self, collection: str, name: str) -> str:
        """Record the entity `name` in `collection`, and return its id."""
        vertex_id = f"{collection}/{re.sub(r'[^a-z0-9]+', '_', name.lower())}"
        self._names_by_id[vertex_id] = name
        return vertex_id

    def _register_members(self, subject: subject_data.Subject) -> list[str]:
        """Record the members of `subject`, and return their ids by rank, the project first."""
        entries_by_collection = {
            "Projects": subject.project,
            "Tools": subject.tools,
            "Concepts": subject.concepts,
        }
        ranked_ids = []
        for collection, entries in entries_by_collection.items():
            for rank, entry in enumerate(entries.split(", ")):
                name, _, alias = entry.partition("=")
                member_id = self._register_entity(collection, name)
                variant_ids = self._variant_ids.setdefault(member_id, [member_id])
                if alias:
                    alias_collection, _, alias_name = alias.rpartition("/")
                    alias_id = self._register_entity(alias_collection or collection, alias_name)
                    variant_ids.append(alias_id)
                ranked_ids.append((rank, member_id))
        ranked_ids.sort(key=lambda ranked_id: ranked_id[0])
        return [member_id for _, member_id in ranked_ids]

    def _simulate_day(self, day: int) -> None:
        """Add the conversations of the zero-based `day` to the graph."""
        weights = [
            _compute_subject_weight(subject.project, day) for subject in subject_data.SUBJECTS
        ]
        seconds = self._rng.sample(_CONVERSATION_SECONDS_OF_DAY, _CONVERSATIONS_PER_DAY)
        for second in sorted(seconds):
            [subject] = self._rng.choices(subject_data.SUBJECTS, weights)
            self._add_conversation(subject, _START_TIME + timedelta(days=day, seconds=second))

    def _sample_mentions(self, member_ids: list[str]) -> list[str]:
        """Return the ids that one conversation mentions, mostly from `member_ids`."""
        rng = self._rng
        # A low rank tends to sort first, so that member is mentioned more often.
        ranks = sorted(
            range(len(member_ids)), key=lambda rank: rng.expovariate(1 / (rank + _RANK_OFFSET))
        )
        mention_count = rng.randint(_MIN_MENTIONS, _MAX_MENTIONS)
        mentioned_ids = []
        for rank in ranks[:mention_count]:
            variant_ids = self._variant_ids[member_ids[rank]]
            uses_alias = rng.random() < _ALIAS_PROBABILITY
            mentioned_ids.append(variant_ids[-1] if uses_alias else variant_ids[0])
        if rng.random() < _GENERIC_TOOL_PROBABILITY:
            tool_name = self._choose_entry(subject_data.GENERIC_TOOLS)
            mentioned_ids.append(self._register_entity("Tools", tool_name))
        if rng.random() < _EXTRACTION_ERROR_PROBABILITY:
            other_subject = rng.choice(subject_data.SUBJECTS)
            mentioned_ids.append(rng.choice(self._member_ids[other_subject][1:]))
        return mentioned_ids

    def _generate_facts(self, subject: subject_data.Subject) -> Iterator[_Fact]:
        """Yield the facts of one random conversation about `subject`."""
        rng = self._rng
        person_id = self._register_entity("Identities", rng.choice(subject.people.split()))
        project_id, *member_ids = self._member_ids[subject]
        mentioned_ids = self._sample_mentions(member_ids)
        if rng.random() < _PERSON_TO_PROJECT_PROBABILITY:
            yield person_id, project_id, "WORKS_ON"
        if rng.random() < _INCIDENTAL_CONCEPT_PROBABILITY:
            occasion = self._choose_entry(subject_data.OCCASIONS)
            event = self._choose_entry(subject_data.EVENTS)
            yield person_id, self._register_entity("Concepts", f"{occasion} {event}"), "RELATES_TO"
        for member_id in mentioned_ids:
            is_tool = member_id.startswith("Tools/")
            if rng.random() < _PERSON_TO_MEMBER_PROBABILITY:
                concept_relation = rng.choice(("STRUGGLES_WITH", "EXPRESSED_INTEREST"))
                yield person_id, member_id, "USES" if is_tool else concept_relation
            if rng.random() < _PROJECT_TO_MEMBER_PROBABILITY:
                yield project_id, member_id, "USES" if is_tool else "RELATES_TO"
        for source, target in itertools.combinations(mentioned_ids, 2):
            if source != target and rng.random() < _MEMBER_TO_MEMBER_PROBABILITY:
                yield source, target, "RELATES_TO"

    def _add_conversation(self, subject: subject_data.Subject, time: datetime) -> None:
        """Add a conversation about `subject` at `time` to the graph.

        A repeated fact increments its edge's weight, and averages the old and new confidence.
        """
        timestamp = f"{time:%Y-%m-%dT%H:%M:%SZ}"
        for fact in self._generate_facts(subject):
            source, target, relation = fact
            self._upsert_vertex(source, timestamp)
            self._upsert_vertex(target, timestamp)
            confidence = self._rng.triangular(*_CONFIDENCE_LOW_HIGH_MODE)
            context_template = self._choose_entry(subject_data.CONTEXT_TEMPLATES[relation])
            edge = self.edges.setdefault(
                fact,
                {"_from": source, "_to": target, "relation": relation, "created_at": timestamp},
            )
            edge["context_nuance"] = context_template.format(subject.project)
            edge["confidence"] = round((edge.get("confidence", confidence) + confidence) / 2, 2)
            edge["weight"] = edge.get("weight", 0) + 1
            edge["last_seen"] = timestamp

    def _upsert_vertex(self, vertex_id: str, timestamp: str) -> None:
        """Create the vertex `vertex_id` if it is new, and set its `last_seen` to `timestamp`."""
        if vertex_id not in self.vertices:
            self.vertices[vertex_id] = {
                "_id": vertex_id,
                "_key": vertex_id.partition("/")[2],
                "name": self._names_by_id[vertex_id],
                "created_at": timestamp,
            }
        self.vertices[vertex_id]["last_seen"] = timestamp

    def _choose_entry(self, entries: str) -> str:
        """Return a random one of the comma-separated `entries`."""
        return self._rng.choice(entries.split(", "))


def _compute_subject_weight(project: str, day: int) -> float:
    """Return the sampling weight of the subject of `project` on `day`. A steady one has 1."""
    if project in subject_data.GROWTH_START_DAYS:
        first_day = subject_data.GROWTH_START_DAYS[project]
        if day < first_day:
            return 0
        return 1 + _GROWING_SUBJECT_WEIGHT_GAIN * (day - first_day) / (SIMULATED_DAYS - first_day)
    if project in subject_data.LAST_MENTION_DAYS:
        return _ABANDONED_SUBJECT_WEIGHT if day <= subject_data.LAST_MENTION_DAYS[project] else 0
    return 1
