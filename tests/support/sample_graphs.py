"""Graphs and entity names that the tests of queries, exports and the page share."""

import itertools
import random

WORK_IDS = [
    "Projects/billing",
    "Tools/go",
    "Tools/grpc",
    "Tools/redis",
    "Tools/sqlc",
    "Tools/docker",
]
HOME_IDS = ["Projects/heating", "Tools/mqtt", "Tools/zigbee", "Tools/esphome", "Concepts/scenes"]
BREAD_IDS = ["Concepts/starter", "Concepts/gluten", "Concepts/autolyse", "Tools/oven"]


def make_clique_pairs(members):
    """Return every unordered pair of `members`."""
    return list(itertools.combinations(members, 2))


def make_weighted_edge(source, target, weight):
    """Return the edge document from `source` to `target` with `weight`."""
    return {"_from": source, "_to": target, "weight": weight}


# Three cliques. docker is a bridge to mqtt, to zigbee (by two edges, which weigh more) and to oven.
SAMPLE_EDGES = [
    *make_clique_pairs(WORK_IDS),
    *make_clique_pairs(HOME_IDS),
    *make_clique_pairs(BREAD_IDS),
    make_weighted_edge("Tools/docker", "Tools/mqtt", 0.3),
    make_weighted_edge("Tools/docker", "Tools/zigbee", 0.2),
    make_weighted_edge("Tools/zigbee", "Tools/docker", 0.2),
    make_weighted_edge("Tools/oven", "Tools/docker", 0.1),
]

# Names with markup, control characters, right-to-left text and extreme length.
UNSAFE_NAMES = [
    '<img src=x onerror="document.title=1">',
    "</script><script>document.title=1</script><!--",
    '<a href="/elsewhere">&amp; $data %{x}</a>',
    "\x1b[2J\x00bell\x07\r\nnext\u2028",
    "\u202eשמש גדל 'quoted' \\ [bold]",
    "long" * 25_000,
]


def make_unsafe_name_graph():
    """Return the edges and vertices of two linked triangles with the names in `UNSAFE_NAMES`."""
    tool_ids = [f"Tools/n{i}" for i in range(3)]
    concept_ids = [f"Concepts/n{i}" for i in range(3)]
    edges = [
        *make_clique_pairs(tool_ids),
        *make_clique_pairs(concept_ids),
        (tool_ids[0], concept_ids[0]),
    ]
    names = zip([*tool_ids, *concept_ids], UNSAFE_NAMES, strict=True)
    return edges, {vertex_id: {"name": name} for vertex_id, name in names}


def generate_user_edges(owner, scale=1):
    """Return the (source, target, weight) edges of one user's graph, seeded by `owner`.

    It has ten topics of 15 entities, a hub, and 30 random edges between topics. Every weight is
    multiplied by `scale`.
    """
    rng = random.Random(owner)
    topics = [[f"Concepts/o{owner}t{topic}m{i}" for i in range(15)] for topic in range(10)]
    pairs = [(f"Identities/o{owner}", topic[0]) for topic in topics]
    for topic in topics:
        pairs += [
            pair for pair in make_clique_pairs(topic) if pair[0] == topic[0] or rng.random() < 0.3
        ]
    pairs += [[rng.choice(topic) for topic in rng.sample(topics, 2)] for _ in range(30)]
    return [(u, v, scale * rng.randint(1, 4)) for u, v in pairs]


def generate_community_ring(community_count, topic_count):
    """Return the edges of a ring of `community_count` communities.

    Each consists of `topic_count` cliques of 12 entities, with 26 edges between any two cliques.
    """
    rng = random.Random(0)
    pairs = []
    for community in range(community_count):
        topics = [
            [f"Concepts/f{community}t{topic}m{i}" for i in range(12)]
            for topic in range(topic_count)
        ]
        pairs += [pair for topic in topics for pair in make_clique_pairs(topic)]
        for source_topic, target_topic in make_clique_pairs(topics):
            pairs += rng.sample([*itertools.product(source_topic, target_topic)], 26)
        next_community = (community + 1) % community_count
        pairs.append((topics[1][0], f"Concepts/f{next_community}t2m0"))
    return pairs
