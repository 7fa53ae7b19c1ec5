"""Random transforms shared by the sagittal, shape and axial datasets.

A transform is a frozen dataclass whose fields are the parameters of its distributions. A `Range` is sampled uniformly,
and a `log_std` is the standard deviation of the logarithm of a factor. Transforms that depend on one dataset's
anatomy subclass `RandomTransform` in that dataset's package.
"""
