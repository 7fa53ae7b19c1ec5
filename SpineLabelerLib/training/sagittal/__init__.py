"""Train the `network` detector on sagittal slices."""
