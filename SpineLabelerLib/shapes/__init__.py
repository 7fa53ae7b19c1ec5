"""The shape of each vertebral body: its mask, morphometry points, endplates and axes."""
