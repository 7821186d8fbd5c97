"""The classification of I/O errors that the file system clients share."""

from typing import NamedTuple

from athena_analytics.errors import ErrorCode


class Failure(NamedTuple):
    """The cause of an I/O error. `reason` is a clause that ends the error message."""

    code: ErrorCode
    reason: str


FILE_NOT_FOUND = Failure(ErrorCode.FILE_NOT_FOUND, "No such file or directory")


class ClassifiedError(OSError):
    """An I/O error that this package detects itself, so that its `failure` is already known."""

    def __init__(self, failure: Failure) -> None:
        super().__init__(failure.reason)
        self.failure = failure
