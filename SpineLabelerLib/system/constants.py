"""The valid values of command-line and API options. The first value in each tuple is the default."""

DETECTORS = ("network", "dpm", "icf", "cascade")
AXIAL_METHODS = ("network", "evd", "vd")
CASCADE_FEATURES = ("hog", "lbp", "haar")
DESCRIPTORS = ("histogram", "haralick", "phog", "binary", "thumbnail")
VARIANT_COUNTS = {"usual": (12, 5), "L6": (12, 6), "four-lumbar": (12, 4), "T13": (13, 5), "eleven-thoracic": (11, 5)}
"""The numbers of thoracic and lumbar vertebrae, by the name of the anatomical variant."""
VERTEBRA_METHOD = "vertebrae"
"""The name of the whole-vertebra network in a model manifest."""
