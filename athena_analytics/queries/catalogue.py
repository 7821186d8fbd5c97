"""The list of all queries. A query's module is imported only when that query is used."""

from athena_analytics.queries.declaration import Query
lazy from athena_analytics.queries.bridges import list_bridges
lazy from athena_analytics.queries.changes import list_changes, list_latest_changes
lazy from athena_analytics.queries.duplicates import list_and_export_duplicates, list_duplicates
lazy from athena_analytics.queries.entities import explain_entity, get_entities
lazy from athena_analytics.queries.find import find_and_explain_entities, find_entities
lazy from athena_analytics.queries.history import get_history
lazy from athena_analytics.queries.neighbours import list_neighbours
lazy from athena_analytics.queries.overview import get_overview
lazy from athena_analytics.queries.paths import find_path
lazy from athena_analytics.queries.profile import build_profile
lazy from athena_analytics.queries.recall import recall_facts
lazy from athena_analytics.queries.related import list_related_entities
lazy from athena_analytics.queries.scopes import list_scopes
lazy from athena_analytics.queries.stages import list_top_entities
lazy from athena_analytics.queries.topics import (
    get_topic,
    list_topic_members,
    list_topics_by_parent,
    list_topics_or_members,
)

QUERIES = (
    Query(
        name="recall",
        target=lambda: recall_facts,
        summary="List the facts that best answer a question.",
        route="/recall",
    ),
    Query(
        name="profile",
        target=lambda: build_profile,
        summary="Describe the user: their subjects, struggles and traits.",
        route="/profile",
    ),
    Query(
        name="find",
        target=lambda: find_entities,
        summary="Find entities by the words of a name or an id.",
        route="/find",
        command_target=lambda: find_and_explain_entities,
    ),
    Query(
        name="entity",
        target=lambda: explain_entity,
        summary="Describe an entity and the communities it connects.",
        route="/entities/<entity_id>",
    ),
    Query(
        name="batch",
        target=lambda: get_entities,
        summary="Look up several entities by `_id`.",
        route="/entities",
        http_method="POST",
        has_command=False,
    ),
    Query(
        name="neighbours",
        target=lambda: list_neighbours,
        summary="List an entity's edges by descending weight.",
        route="/neighbours",
    ),
    Query(
        name="related",
        target=lambda: list_related_entities,
        summary="List the entities nearest to one or more entities.",
        route="/related",
    ),
    Query(
        name="path",
        target=lambda: find_path,
        summary="Find a shortest path between two entities.",
        route="/path",
    ),
    Query(
        name="top",
        target=lambda: list_top_entities,
        summary="List entities by a stage's value, highest first.",
        route="/top",
    ),
    Query(
        name="communities",
        target=lambda: list_topics_by_parent,
        summary="List topics with their labels.",
        route="/communities",
        command_target=lambda: list_topics_or_members,
    ),
    Query(
        name="community",
        target=lambda: get_topic,
        summary="Describe a topic.",
        route="/communities/<community_id>",
        has_command=False,
    ),
    Query(
        name="members",
        target=lambda: list_topic_members,
        summary="List a topic's members.",
        route="/communities/<community_id>/members",
        has_command=False,
    ),
    Query(
        name="bridges",
        target=lambda: list_bridges,
        summary="List the entities that connect communities.",
        route="/bridges",
    ),
    Query(
        name="changes",
        target=lambda: list_changes,
        summary="List the changes to topics and entities, by run.",
        route="/changes",
        command_target=lambda: list_latest_changes,
    ),
    Query(
        name="history",
        target=lambda: get_history,
        summary="List a topic's state by run, or an entity's moves.",
        route="/history",
    ),
    Query(
        name="duplicates",
        target=lambda: list_duplicates,
        summary="List pairs of entities that are likely duplicates.",
        route="/duplicates",
        command_target=lambda: list_and_export_duplicates,
    ),
    Query(
        name="scopes",
        target=lambda: list_scopes,
        summary="List the tenants and users that have a result.",
        route="/scopes",
    ),
    Query(
        name="overview",
        target=lambda: get_overview,
        summary="Return the result's run record and the outcomes of recent runs.",
        route="/overview",
        reads_runs=True,
        has_command=False,
    ),
)
