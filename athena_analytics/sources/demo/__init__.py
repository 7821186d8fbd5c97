"""The demo: model-written conversations of three fictional users, stored as Athena stores them."""
