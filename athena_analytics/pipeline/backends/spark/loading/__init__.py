"""Load a `Source` into the staging directory, and replace vertex ids by positions."""
