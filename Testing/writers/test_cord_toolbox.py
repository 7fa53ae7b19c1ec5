from dataclasses import replace
from itertools import pairwise

import nibabel as nib
import numpy as np
import pytest

from SpineLabelerLib import OutputError, Variant


def save_disc_labels(spine, small_volume, directory):
    """Write the disc labels and return the RAS position of each label value."""
    spine.save(directory / "a_discs.nii.gz", scan=small_volume)
    image = nib.load(directory / "a_discs.nii.gz")
    voxels = np.asarray(image.dataobj)
    positions = {
        int(voxels[tuple(ijk)]): nib.affines.apply_affine(image.affine, ijk).tolist() for ijk in np.argwhere(voxels)
    }
    assert len(positions) == np.count_nonzero(voxels)
    return positions


def remove_shapes(spine, *names):
    return replace(
        spine,
        vertebrae=tuple(
            replace(vertebra, shape=None) if vertebra.name in names else vertebra for vertebra in spine.vertebrae
        ),
    )


def test_label_is_midway_between_posterior_corners(shaped_spine, small_volume, tmp_path):
    assert save_disc_labels(shaped_spine, small_volume, tmp_path) == {24: [7, -8, 64], 25: [7, -10, 32]}


@pytest.mark.parametrize(
    ("names", "variant", "values"),
    [
        ("C2 C3 C4", Variant(), [3, 4]),
        ("C7 T1 T2", Variant(), [8, 9]),
        ("T11 T12 L1", Variant(), [19, 20]),
        ("T12 T13 L1", Variant(thoracic=13), [20, 21]),
        ("L5 L6 S1", Variant(lumbar=6), [25, 26]),
        ("L3 L4 S1", Variant(lumbar=4), [23, 24]),
    ],
)
def test_values_are_consecutive_from_3_at_c2_c3(shaped_spine, small_volume, tmp_path, names, variant, values):
    vertebrae = tuple(
        replace(vertebra, name=name) for vertebra, name in zip(shaped_spine.vertebrae, names.split(), strict=True)
    )
    discs = tuple(
        replace(disc, name="-".join(pair))
        for disc, pair in zip(shaped_spine.discs, pairwise(names.split()), strict=True)
    )
    positions = save_disc_labels(
        replace(shaped_spine, vertebrae=vertebrae, discs=discs, variant=variant), small_volume, tmp_path
    )
    assert sorted(positions, key=lambda value: -positions[value][2]) == values


def test_disc_without_adjacent_shape_is_logged_and_omitted(shaped_spine, small_volume, tmp_path, caplog):
    assert save_disc_labels(remove_shapes(shaped_spine, "L5", "S1"), small_volume, tmp_path) == {24: [7, -6, 64]}
    assert caplog.messages == ["No disc label for L5-S1: its posterior edge is unknown."]


def test_result_without_shapes_is_refused(shaped_spine, small_volume, tmp_path):
    with pytest.raises(OutputError, match="no vertebra has a shape"):
        save_disc_labels(remove_shapes(shaped_spine, "L4", "L5", "S1"), small_volume, tmp_path)
