"""Signatures for commands whose flags are generated at run time."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any


def make_parameter(name: str, annotation: Any, default: Any = None) -> inspect.Parameter:
    """Return the keyword-only parameter `name`, whose `annotation` defines a flag or argument."""
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, annotation=annotation, default=default
    )


def set_signature(function: Callable[..., None], parameters: Sequence[inspect.Parameter]) -> None:
    """Replace the signature and annotations of `function`, which Typer reads, with `parameters`."""
    vars(function)["__signature__"] = inspect.Signature(parameters)
    function.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
