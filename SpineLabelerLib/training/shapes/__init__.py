"""Train the shape network on manual masks, model-labeled masks and synthetic scans."""
