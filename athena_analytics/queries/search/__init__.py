"""The ranking of facts by their relevance to a question, without a language model."""
