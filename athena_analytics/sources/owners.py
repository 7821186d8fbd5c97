"""Dictionary encoding of the values of an owner attribute."""

import json

import numpy as np
import pyarrow as pa

from athena_analytics.analysis.id_encoding import get_owner_name
from athena_analytics.graph.types import Membership

_NO_OWNER_CODE = 0


class OwnerEncoder:
    """Assigns consecutive integer codes to the owners in one attribute. Code 0 is no owner."""

    def __init__(self) -> None:
        self._codes = {"": _NO_OWNER_CODE}

    @property
    def names(self) -> list[str]:
        """The owners' names, indexed by code."""
        return list(self._codes)

    def get_code(self, name: str) -> int:
        """Return the code of the owner `name`, assigning the next code if it has none."""
        return self._codes.setdefault(name, len(self._codes))

    def encode_values(self, values: pa.Array) -> Membership:
        """Return the owner code of each of the JSON `values`."""
        encoded = values.storage.dictionary_encode()
        names = (get_owner_name(json.loads(text)) for text in encoded.dictionary.to_pylist())
        # A null gets index -1, which selects the last code.
        codes = np.array([*map(self.get_code, names), _NO_OWNER_CODE], np.int32)
        return codes[np.asarray(encoded.indices.fill_null(-1))]
