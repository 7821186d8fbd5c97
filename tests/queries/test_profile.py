"""`profile` describes the user within a budget of characters."""

import pytest

from tests.support.job_harness import JobHarness
from tests.support.memories import list_subject_ids, make_mention_edges


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    harness = JobHarness(tmp_path_factory.mktemp("memory"))
    harness.run(
        [
            *make_mention_edges(1, list_subject_ids("sport")),
            *make_mention_edges(1, ["Concepts/golf"], relation="STRUGGLES_WITH"),
            *make_mention_edges(60, list_subject_ids("fruit")),
            *make_mention_edges(60, ["Concepts/plum"], relation="STRUGGLES_WITH"),
            *make_mention_edges(60, ["Concepts/lemon"], relation="STRUGGLES_WITH", confidence=0.2),
            *make_mention_edges(60, ["Concepts/pear"], relation="EXHIBITS"),
        ]
    )
    return harness.open_result()


def list_target_ids(facts):
    return [fact.target.id for fact in facts]


def test_profile_separates_active_subjects_from_dropped_ones(result):
    profile = result.profile().typed
    [subject] = profile.subjects
    [dropped] = profile.dropped
    assert [speaker.id for speaker in profile.speakers] == ["Identities/user"]
    assert subject.facts
    assert set(list_target_ids(subject.facts)) <= set(list_subject_ids("fruit"))
    assert dropped.community_id == result.entity("Concepts/golf")["community_id"]
    assert list_target_ids(profile.struggles) == ["Concepts/plum"]
    assert list_target_ids(profile.traits) == ["Concepts/pear"]


@pytest.mark.parametrize("max_characters", [200, 333, 600])
def test_short_form_fills_budget_with_whole_lines(result, max_characters):
    text = result.profile(max_characters=max_characters).short()
    assert max_characters / 2 < len(text) <= max_characters
    assert set(text.splitlines()) <= set(result.profile().short().splitlines())


def test_profile_of_graph_without_speaker_or_times_lists_subjects(job):
    job.run([("Concepts/a", "Concepts/b"), ("Concepts/b", "Concepts/c")])
    profile = job.open_result().profile().typed
    assert (profile.speakers, [len(subject.facts) for subject in profile.subjects]) == ([], [2])


def test_struggle_under_both_names_of_speaker_is_listed_once(job):
    job.run(
        [
            {"_from": speaker_id, "_to": target_id, "relation": relation}
            for speaker_id in ("Identities/user", "Identities/ada")
            for target_id, relation in [
                ("Concepts/plum", "STRUGGLES_WITH"),
                ("Concepts/pear", "USES"),
                ("Concepts/lemon", "USES"),
            ]
        ]
    )
    assert list_target_ids(job.open_result().profile().typed.struggles) == ["Concepts/plum"]
