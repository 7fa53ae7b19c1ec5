from collections import Counter
from dataclasses import dataclass

import numpy as np
import pytest

from SpineLabelerLib.training.augmentation.base import ByModality, Compose, ImageSample, OneOf, RandomTransform
from SpineLabelerLib.training.augmentation.intensity import RandomIntensityShift

TRIAL_COUNT = 4000


@dataclass(frozen=True, kw_only=True)
class AppendSuffix(RandomTransform):
    suffix: str

    def is_applicable(self, text):
        return text != "skip"

    def apply(self, text, rng):
        return text + self.suffix


def measure_frequencies(transform, text=""):
    rng = np.random.default_rng(0)
    counts = Counter(transform(text, rng) for _ in range(TRIAL_COUNT))
    return {result: count / TRIAL_COUNT for result, count in counts.items()}


@pytest.mark.parametrize(("probability", "expected"), [(0, {"": 1}), (0.3, {"": 0.7, "a": 0.3}), (1, {"a": 1})])
def test_transform_is_applied_with_its_probability(probability, expected):
    assert measure_frequencies(AppendSuffix(suffix="a", probability=probability)) == pytest.approx(expected, abs=0.03)


@pytest.mark.parametrize("transform", [AppendSuffix(suffix="a"), OneOf([AppendSuffix(suffix="a")])])
def test_inapplicable_sample_is_unchanged(transform):
    assert measure_frequencies(transform, "skip") == {"skip": 1}


def test_compose_applies_transforms_in_order_and_independently():
    transform = Compose([AppendSuffix(suffix="a", probability=0.5), AppendSuffix(suffix="b", probability=0.2)])
    assert measure_frequencies(transform) == pytest.approx({"": 0.4, "a": 0.4, "b": 0.1, "ab": 0.1}, abs=0.03)


def test_one_of_applies_at_most_one_transform():
    transform = OneOf([AppendSuffix(suffix="a", probability=0.5), AppendSuffix(suffix="b", probability=0.2)])
    assert measure_frequencies(transform) == pytest.approx({"": 0.3, "a": 0.5, "b": 0.2}, abs=0.03)


def test_one_of_rejects_probabilities_that_sum_above_one():
    with pytest.raises(ValueError, match=r"\[1.0, 0.2\]"):
        OneOf([AppendSuffix(suffix="a"), AppendSuffix(suffix="b", probability=0.2)])


@pytest.mark.parametrize("hounsfield", [True, False])
def test_by_modality_applies_ct_transforms_only_to_ct(hounsfield):
    sample = ImageSample(image=np.zeros((2, 2), np.float32), hounsfield=hounsfield)
    result = ByModality(ct=[RandomIntensityShift(std=1)])(sample, np.random.default_rng(0))
    assert result.image.any() == hounsfield
