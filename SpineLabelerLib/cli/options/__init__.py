"""The options of each subcommand. These modules must not import NumPy or other slow packages, so `--help` is fast."""
