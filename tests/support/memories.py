"""Small star-shaped memories, whose subjects only the tiny embedding model can tell apart."""

from datetime import UTC, datetime, timedelta

from tests.support.embedding_models import WORDS_BY_SUBJECT

SPEAKER = "Identities/user"
START = datetime(2026, 1, 1, 12, tzinfo=UTC)


def list_subject_ids(subject):
    """Return the id of an entity for each word of `subject`."""
    return [f"Concepts/{word}" for word in WORDS_BY_SUBJECT[subject]]


def make_star_edges(*subjects):
    """Return an edge from `SPEAKER` to each entity of `subjects`."""
    return [(SPEAKER, target) for subject in subjects for target in list_subject_ids(subject)]


def make_mention_edges(day, targets, *, speaker=SPEAKER, first_day=None, **attributes):
    """Return edges from `speaker` to `targets`, last seen on `day` and first on `first_day`."""
    created_at = START + timedelta(days=day if first_day is None else first_day)
    times = {
        "created_at": created_at.isoformat(),
        "last_seen": (START + timedelta(days=day)).isoformat(),
    }
    return [{"_from": speaker, "_to": target, **times, **attributes} for target in targets]
