"""Loading of a `Source` into memory."""
