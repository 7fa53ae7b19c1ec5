"""Value types: anatomical levels, detections, the vertebral column, shapes and uncertainty reasons."""
