"""A task's parameters, which are all text. A value that does not parse is refused."""

import reprlib
from functools import cache
from typing import Annotated, Any, Literal

from pydantic import Field, TypeAdapter, ValidationError

from athena_analytics.errors import ErrorCode, UsageError

Positive = Annotated[int, Field(ge=1, lt=2**31)]
Share = Annotated[float, Field(ge=0, le=1)]
Delimiter = Annotated[str, Field(max_length=16, pattern=r"^[^\r\n]+$")]


class TaskParams:
    """Records which parameters were read, to report the rest. Empty text counts as absent."""

    def __init__(self, given: dict[str, str]) -> None:
        self.given = given
        self._read: set[str] = set()

    def get(self, name: str, kind: Any = str, default: Any = None) -> Any:
        self._read.add(name)
        if not (text := self.given.get(name)):
            return default
        try:
            return _adapter(kind).validate_python(text)
        except ValidationError as error:
            reason = error.errors()[0]["msg"]
            raise UsageError(f"{name}: {reason} (got {reprlib.repr(text)}).") from None

    def required(self, name: str) -> str:
        if (text := self.get(name)) is None:
            raise UsageError(f"{name} is required.")
        return str(text)

    def flag(self, name: str, default: bool = False) -> bool:
        return bool(self.get(name, Literal["0", "1"], str(int(default))) == "1")

    def store(self, name: str, kind: Any) -> str | None:
        """Read a kind of storage. Refuse by name the one that Vermeer has and the engine lacks."""
        if self.given.get(name) == "afs":
            raise UsageError(
                f"{name} afs is not supported; use local, hdfs or hugegraph.",
                code=ErrorCode.UNSUPPORTED,
            )
        return str(chosen) if (chosen := self.get(name, kind)) else None

    def unread(self) -> list[str]:
        return [name for name, text in self.given.items() if text and name not in self._read]


@cache
def _adapter(kind: Any) -> TypeAdapter[Any]:
    return TypeAdapter(kind)
