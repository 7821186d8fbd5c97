"""The callback through which long-running work reports progress and is canceled."""

from typing import Protocol

# One item per kernel compilation in progress. Work cannot report progress while it waits for one.
active_compilations: list[object] = []


class Progress(Protocol):
    """A callback that reports that `done` of `total` units of `task` are complete.

    Call it between rounds or batches, at least about once per second. It is cheap and thread-safe.
    It raises when the work must stop, and the caller must let that exception propagate.
    """

    def __call__(self, task: str, done: int = 0, total: int | None = None) -> None: ...


def ignore_progress(task: str, done: int = 0, total: int | None = None) -> None:
    """Discard a progress report, for callers that neither display progress nor cancel work."""
