"""Exceptions for expected failures. Each has a stable code and is reported without a traceback."""

from enum import StrEnum, auto
from typing import Self

from athena_analytics.hints import Hint, HintFormatter, format_as_flag, format_message

REDACTED_MESSAGE = "Message redacted: it may contain names of deleted entities."


class ErrorCode(StrEnum):
    """The machine-readable cause of a failure. The values are public; docs/errors.md lists them."""

    INVALID_ARGUMENT = auto()
    INVALID_SETTING = auto()
    UNKNOWN_STAGE = auto()
    INVALID_STAGE_PARAMETER = auto()
    AMBIGUOUS_SCOPE = auto()
    NOT_SCOPED = auto()
    UNSUPPORTED = auto()
    MISSING_DEPENDENCY = auto()
    LIMIT_EXCEEDED = auto()
    INVALID_INPUT = auto()
    FILE_NOT_FOUND = auto()
    GRAPH_NOT_FOUND = auto()
    UNSUPPORTED_FORMAT = auto()
    MALFORMED_FILE = auto()
    INVALID_ENCODING = auto()
    AMBIGUOUS_INPUT = auto()
    MISSING_ATTRIBUTE = auto()
    INVALID_VALUE = auto()
    DUPLICATE_VERTEX = auto()
    INPUT_CHANGED = auto()
    NO_RESULT = auto()
    NOT_FOUND = auto()
    AMBIGUOUS_NAME = auto()
    RESULT_TOO_OLD = auto()
    UNSUPPORTED_STATE = auto()
    CORRUPT_DATA = auto()
    BACKEND_UNAVAILABLE = auto()
    MODEL_UNAVAILABLE = auto()
    GRAPH_SHRANK = auto()
    PARTITIONING_CHANGED = auto()
    SCOPE_FAILED = auto()
    STAGE_FAILED = auto()
    VERIFICATION_FAILED = auto()
    CANCELED = auto()
    INTERRUPTED = auto()
    TIMEOUT = auto()
    LEASE_HELD = auto()
    LEASE_LOST = auto()
    OUT_OF_MEMORY = auto()
    AUTHENTICATION_FAILED = auto()
    PERMISSION_DENIED = auto()
    CONNECTION_FAILED = auto()
    SERVER_ERROR = auto()
    IO_ERROR = auto()
    CONFLICT = auto()
    BUSY = auto()
    INTERNAL_ERROR = auto()


class AnalyticsError(Exception):
    """The base class of every expected failure.

    `str(error)` is `cause` followed by `hints`. Settings in hints are formatted as command-line
    flags, unless `set_hint_formatter` has set another formatter.

    Args:
        *parts: The description of the failure, and any number of `Hint`s.
        code: Overrides the default code of the class.

    Attributes:
        code: The stable, machine-readable cause, which compares equal to its string value.
        cause: The description of the failure, without hints.
        hints: The settings that may resolve the failure.
        exit_status: The exit status of the CLI for this error.
        may_quote_graph: Whether the message may contain ids, names or text from the graph.
        redacted_message: A variant of the message that contains no data from the graph.
    """

    code = ErrorCode.INTERNAL_ERROR
    exit_status = 1
    may_quote_graph = False
    redacted_message: str | None = None

    def __init__(self, *parts: object, code: ErrorCode | None = None) -> None:
        super().__init__(*parts)
        self.code = code or self.code
        self.hints = tuple(part for part in parts if isinstance(part, Hint))
        cause_parts = [part for part in parts if not isinstance(part, Hint)]
        self.cause = str(Exception(*cause_parts))
        self._hint_formatter: HintFormatter = format_as_flag

    def __str__(self) -> str:
        return format_message(self.cause, self.hints, self._hint_formatter)

    def with_redacted_message(self, message: str) -> Self:
        """Set `redacted_message` to `message`, which must contain no graph data; return self."""
        self.redacted_message = message
        return self

    def format_redacted_message(self) -> str:
        """Return a variant of the message that contains no ids, names or text from the graph."""
        if self.redacted_message:
            return self.redacted_message
        return REDACTED_MESSAGE if self.may_quote_graph else str(self)

    def set_hint_formatter(self, hint_formatter: HintFormatter) -> Self:
        """Make `str(self)` format the settings in hints with `hint_formatter`; return self."""
        self._hint_formatter = hint_formatter
        return self


class UsageError(AnalyticsError, ValueError):
    """A flag, setting, stage name or parameter is invalid."""

    code = ErrorCode.INVALID_ARGUMENT
    exit_status = 2
    may_quote_graph = True


class InputError(AnalyticsError):
    """The input graph or the stored state is invalid or unreadable."""

    code = ErrorCode.INVALID_INPUT
    may_quote_graph = True


class CorruptDataError(InputError):
    """Stored data is missing, or does not match its checksum."""

    code = ErrorCode.CORRUPT_DATA
    may_quote_graph = False


class ResultTooOldError(InputError):
    """The stored result was written by a release that did not store the requested data."""

    code = ErrorCode.RESULT_TOO_OLD


class NotInResultError(InputError):
    """The requested entity, topic, stage or run does not exist in the stored result."""

    code = ErrorCode.NOT_FOUND


class BackendUnavailableError(AnalyticsError):
    """A backend cannot run in this environment or on this graph. The next one may be tried."""

    code = ErrorCode.BACKEND_UNAVAILABLE


class RunStoppedError(AnalyticsError):
    """The whole run must stop. Any other exception in a stage fails only that stage."""


class RunCanceledError(RunStoppedError):
    """Cancellation of the run was requested."""

    code = ErrorCode.CANCELED


class RunInterruptedError(RunStoppedError):
    """The run was stopped without a cancellation request, and counts as failed."""

    code = ErrorCode.INTERRUPTED


class LeaseLostError(RunStoppedError):
    """The run no longer holds the lease, and must not write again."""

    code = ErrorCode.LEASE_LOST


class LeaseHeldError(AnalyticsError):
    """The lease is held by another run, whose id is `run_id`."""

    code = ErrorCode.LEASE_HELD
    exit_status = 3

    def __init__(self, run_id: str) -> None:
        super().__init__(f"Run {run_id} holds the lease; wait for it to finish, or cancel it.")
        self.run_id = run_id
