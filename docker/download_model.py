"""Download the default embedding model to `HF_HUB_CACHE`, and make it readable for any user."""

import os
from pathlib import Path

from athena_analytics.analysis.embeddings import load_model
from athena_analytics.settings.embeddings import DEFAULT_MODEL

if __name__ == "__main__":
    load_model(DEFAULT_MODEL)
    for path in Path(os.environ["HF_HUB_CACHE"]).rglob("*"):
        path.chmod(0o755 if path.is_dir() else 0o644)
