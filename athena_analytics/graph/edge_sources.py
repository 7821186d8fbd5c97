"""Parsing of the edge attribute `sources`: the ids of the conversations that support an edge."""

import pyarrow as pa
import pyarrow.compute as pc

# Athena's placeholder for conversations from before it recorded them.
UNKNOWN_SOURCE = "pre-provenance"

_SEPARATOR = "\x1f"
_LIST_SYNTAX = " \t\r\n[]\"'"


def parse_sources(texts: pa.Array) -> tuple[pa.Array, pa.Array]:
    """Return the row of each id in `texts`, and the ids, in order.

    A text is null, a JSON list of strings, or ids that are separated by commas.
    """
    separated = pc.replace_substring(texts, '",', _SEPARATOR)
    is_unquoted = pc.invert(pc.match_substring(texts, '"'))
    if is_unquoted.true_count:
        separated = pc.if_else(is_unquoted, pc.replace_substring(texts, ",", _SEPARATOR), separated)
    id_lists = pc.split_pattern(separated, _SEPARATOR)
    ids = pc.ascii_trim(id_lists.flatten(), _LIST_SYNTAX)
    is_present = pc.not_equal(ids, "")
    return pc.list_parent_indices(id_lists).filter(is_present), ids.filter(is_present)
