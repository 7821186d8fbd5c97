"""The static embedding model, which maps a text to the mean of its tokens' vectors."""

import threading
from functools import partial
from pathlib import Path
from typing import Any, Self

lazy import huggingface_hub
lazy from model2vec import StaticModel

from athena_analytics.errors import AnalyticsError, ErrorCode, RunStoppedError
from athena_analytics.runtime.progress import Progress, ignore_progress
from athena_analytics.settings.embeddings import DEFAULT_MODEL

DEFAULT_MODEL_REVISION = "bf8b056651a2c21b8d2565580b8569da283cab23"
# The weights come last, so that their presence shows that a download is complete.
MODEL_FILES = ("config.json", "tokenizer.json", "model.safetensors")

_DOWNLOAD_TASK = "downloading the embedding model"
_MAX_REASON_CHARACTERS = 200

_models: dict[str, StaticModel] = {}
_models_lock = threading.Lock()


class ModelUnavailableError(AnalyticsError):
    """The embedding model can be neither read nor downloaded."""

    code = ErrorCode.MODEL_UNAVAILABLE


def load_model(
    name: str, progress: Progress = ignore_progress, *, may_download: bool = True
) -> StaticModel:
    """Return the model `name`, which is a directory or a name on the Hugging Face hub.

    A model is read once per process. The hub is contacted only if its cache lacks the model and
    `may_download` is true.

    Raises:
        ModelUnavailableError: The model cannot be read or downloaded.
    """
    if name in _models:
        return _models[name]
    try:
        directory = find_model_directory(name, progress, may_download=may_download)
        with _models_lock:
            if name not in _models:
                model = StaticModel.from_pretrained(directory)
                model.encode([""])  # The first call builds the encoder, and is not thread-safe.
                _models[name] = model
    except RunStoppedError:
        raise
    except Exception as error:  # The tokenizer and tensor libraries raise the base class.
        reason = str(error).strip().partition("\n")[0][:_MAX_REASON_CHARACTERS].rstrip(".")
        raise ModelUnavailableError(
            f"The embedding model {name!r} is unavailable ({reason or type(error).__name__})."
        ) from None
    return _models[name]


def find_model_directory(
    name: str, progress: Progress = ignore_progress, *, may_download: bool = True
) -> Path:
    """Return the directory `name`, or that of the hub model `name` after any necessary download."""
    if Path(name).is_dir():
        return Path(name)
    revision = DEFAULT_MODEL_REVISION if name == DEFAULT_MODEL else None
    for filename in MODEL_FILES:
        path = huggingface_hub.try_to_load_from_cache(name, filename, revision=revision)
        if not isinstance(path, str):
            progress(_DOWNLOAD_TASK)
            path = huggingface_hub.hf_hub_download(  # type: ignore[call-overload]
                name,
                filename,
                revision=revision,
                local_files_only=not may_download,
                tqdm_class=partial(_DownloadProgress, progress),
            )
    return Path(str(path)).parent


class _DownloadProgress:
    """The part of tqdm's interface that a download uses. It reports bytes to `progress`."""

    def __init__(
        self, progress: Progress, total: int | None = None, initial: int = 0, **_: Any
    ) -> None:
        self._progress = progress
        self.total = total
        self.n = initial

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        pass

    def update(self, byte_count: int) -> None:
        """Report that `byte_count` more bytes have arrived."""
        self.n += int(byte_count)
        self._progress(_DOWNLOAD_TASK, self.n, self.total)
