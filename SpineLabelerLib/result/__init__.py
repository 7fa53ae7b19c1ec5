"""The result, `Spine`, with its corrections, serialization, validation and report."""
