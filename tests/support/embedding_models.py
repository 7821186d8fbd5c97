"""A generated embedding model for all tests, and the real one for those that measure quality."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest
lazy from model2vec import StaticModel
lazy from tokenizers import Tokenizer, models, normalizers, pre_tokenizers

from athena_analytics.analysis import embeddings
from athena_analytics.settings.embeddings import DEFAULT_MODEL

# The tiny model knows only these words. Those of one subject have a cosine of about 0.8.
_SUBJECTS = {
    "fruit": "apple pear plum cherry mango lemon peach melon grape banana",
    "music": "violin cello flute oboe piano guitar drum harp trumpet organ",
    "sport": "tennis golf rugby hockey rowing boxing judo skiing cycling polo",
    "pets": "dog puppy cat kitten hamster rabbit parrot ferret gerbil canary",
}
WORDS_BY_SUBJECT = {subject: words.split() for subject, words in _SUBJECTS.items()}

_DIMENSION_COUNT = 64
_HUB_VARIABLES = ("HF_HUB_CACHE", "HF_HUB_OFFLINE")
_PRINT_MODEL_DIRECTORY = f"""
from athena_analytics.analysis.embeddings import find_model_directory
print(find_model_directory({DEFAULT_MODEL!r}))
"""


def write_tiny_model(directory):
    """Write a model of the words in `WORDS_BY_SUBJECT` to `directory`, and return it."""
    words = [word for subject_words in WORDS_BY_SUBJECT.values() for word in subject_words]
    vocabulary = {word: index for index, word in enumerate(["[UNK]", *words])}
    tokenizer = Tokenizer(models.WordLevel(vocabulary, unk_token="[UNK]"))
    tokenizer.normalizer = normalizers.Lowercase()
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    # Each word has the axis of its subject, and one of its own.
    vectors = np.zeros((len(vocabulary), _DIMENSION_COUNT), np.float32)
    for axis, subject_words in enumerate(WORDS_BY_SUBJECT.values()):
        for word in subject_words:
            vectors[vocabulary[word], [axis, -vocabulary[word]]] = 1, 0.5
    StaticModel(vectors, tokenizer, normalize=True).save_pretrained(directory)
    return directory


def install_tiny_model(cache_directory):
    """Make the tiny model the default of this process and its children, which reach no hub."""
    os.environ["HF_HUB_CACHE"] = str(cache_directory)
    os.environ["HF_HUB_OFFLINE"] = "1"
    snapshots = cache_directory / f"models--{DEFAULT_MODEL.replace('/', '--')}" / "snapshots"
    if "PYTEST_XDIST_WORKER" not in os.environ:
        snapshots.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=snapshots) as directory:
            revision_directory = snapshots / embeddings.DEFAULT_MODEL_REVISION
            revision_directory.mkdir(exist_ok=True)
            for path in write_tiny_model(Path(directory)).iterdir():
                path.replace(revision_directory / path.name)


@pytest.fixture(scope="session")
def _real_model_directory():
    process = subprocess.run(
        [sys.executable, "-c", _PRINT_MODEL_DIRECTORY],
        env={name: value for name, value in os.environ.items() if name not in _HUB_VARIABLES},
        capture_output=True,
        text=True,
        check=False,
    )
    if process.returncode:
        pytest.skip(f"needs the model {DEFAULT_MODEL}, which could not be downloaded")
    return process.stdout.strip()


@pytest.fixture
def real_model(_real_model_directory, monkeypatch):
    """Make the real model the default of this process, for one test."""
    model = embeddings.load_model(_real_model_directory)
    monkeypatch.setitem(embeddings._models, DEFAULT_MODEL, model)
    return model
