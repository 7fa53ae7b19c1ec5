"""Display of results in the slice, 3-D and table views."""
