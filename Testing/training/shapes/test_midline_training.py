"""Training the classifier of parasagittal slices."""

import numpy as np
import pytest

from SpineLabelerLib import InputError
from SpineLabelerLib.datasets.cases import Case
from SpineLabelerLib.training.shapes.midline import iter_samples, train_midline_classifier


def test_classifier_separates_new_patches_of_its_training_scan(phantom, phantom_file):
    case = Case(
        name="phantom", scan=phantom_file, names=tuple(phantom.centres), ras=np.array([*phantom.centres.values()])
    )
    patches, is_off_midline = zip(*iter_samples(case, np.random.default_rng(1)), strict=True)
    logits = train_midline_classifier([case], seed=0).compute_logits(patches)
    assert np.mean((logits > 0) == is_off_midline) > 0.85


def test_training_requires_a_stack():
    with pytest.raises(InputError, match="stack"):
        train_midline_classifier([], seed=0)
