"""The values of the setting `embedding_model`."""

DEFAULT_MODEL = "minishlab/potion-base-8M"
NO_MODEL = "none"

MODEL_KEY = "embedding_model"  # The key of the setting's value in a record's `backend_details`.
