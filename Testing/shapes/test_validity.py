"""A measurement is correct or withheld with a reason, on real scans with simulated acquisition faults."""

from dataclasses import replace

import numpy as np
import pytest
from support.corpus import get_corpus_path
from support.dicom import build_datasets, write_series
from support.scans import crop_volume

from SpineLabelerLib import label_spine, read_scan
from SpineLabelerLib.datasets.cases import Case
from SpineLabelerLib.evaluation import acquisition_faults as faults
from SpineLabelerLib.evaluation.finding_stability import find_added_findings
from SpineLabelerLib.evaluation.perturbations import add_noise, apply_scale, average_slices
from SpineLabelerLib.evaluation.scoring import score_result
from SpineLabelerLib.geometry.source import ImageKind, ScanSource, Seam
from SpineLabelerLib.result.acquisition import apply_scan_source
from SpineLabelerLib.spine.limitations import Limitation


class LabeledScan:
    """A standardized volume with its result, whose vertebrae serve as the ground truth."""

    def __init__(self, volume):
        self.volume, self.spine = volume, label_spine(volume)
        self.centers = {vertebra.name: np.array(vertebra.ras) for vertebra in self.spine.vertebrae}
        self.case = Case(name="scan", names=tuple(self.centers), ras=np.array([*self.centers.values()]))

    def get_slice_index(self, level, offset_mm=0):
        return round(self.volume.to_ijk(self.centers[level] + [0, 0, offset_mm])[2])

    def label_voxels(self, voxels):
        return label_spine(replace(self.volume, voxels=voxels))

    def find_vertebra(self, spine, level):
        """Return the vertebra of `spine` at the position of this scan's `level`."""
        return min(spine.vertebrae, key=lambda vertebra: np.linalg.norm((vertebra.ras - self.centers[level])[1:]))

    def find_limitation(self, spine, name, level):
        """Return why `spine` withholds `name` at the position of this scan's `level`, or None if it does not."""
        key = name, self.find_vertebra(spine, level).name
        reasons = [item.reason for item in spine.unmeasured if (item.name, item.level) == key]
        return next((limitation for limitation in Limitation if limitation.reason in reasons), None)


@pytest.fixture(scope="module")
def abdomen():
    """CT, cropped to the spine and the adjacent muscle and fat."""
    volume = read_scan(get_corpus_path("train/ct/tcia/HCC_002.nii.gz")).standardize_axes()
    return LabeledScan(crop_volume(volume, j=slice(90, None), i=slice(85, 165)))


@pytest.fixture(scope="module")
def mr_stack():
    return LabeledScan(read_scan(get_corpus_path("validation/mr-lumbar/chu/chu2015_02.nii.gz")).standardize_axes())


@pytest.fixture(scope="module")
def mr_slice(mr_stack):
    index = round(mr_stack.volume.to_ijk(mr_stack.centers["L3"])[0])
    return LabeledScan(crop_volume(mr_stack.volume, i=slice(index, index + 1)))


@pytest.mark.parametrize("level", ["T11", "T12", "L1", "L2"])
def test_intact_ct_is_measured(abdomen, level):
    assert abdomen.spine.measure("middle_height", level)
    assert abdomen.spine.measure("attenuation", level)


def test_midsagittal_slice_is_measured(mr_slice):
    assert all(mr_slice.spine.measure("middle_height", level) for level in ("L1", "L2", "L3", "L4"))


@pytest.mark.parametrize("name", [name for name in faults.ACQUISITION_FAULTS if "held out" not in name])
def test_acquisition_fault_adds_no_finding(abdomen, name):
    perturb, magnitude = faults.ACQUISITION_FAULTS[name]
    volume, case = perturb(abdomen.volume, abdomen.case, magnitude)
    assert find_added_findings(score_result(case, label_spine(volume)), score_result(abdomen.case, abdomen.spine)) == []


@pytest.mark.parametrize("value", [0, 120, 255])
def test_body_truncated_by_border_is_not_measured(mr_slice, value):
    voxels = mr_slice.volume.voxels.copy()
    voxels[: mr_slice.get_slice_index("T12", 7)] = value
    spine = mr_slice.label_voxels(voxels)
    assert spine.measure("middle_height", "T12") is None
    assert spine.measure("genant_grade", "L2") == 0


def test_body_truncated_by_oblique_padding_is_not_measured(mr_slice):
    voxels = mr_slice.volume.voxels.copy()
    _, column_index, row_index = mr_slice.volume.to_ijk(mr_slice.centers["T12"] + [0, 0, 9])
    k, j = np.indices(voxels.shape[:2])
    voxels[k - row_index < 0.5 * (column_index - j)] = 255
    assert mr_slice.find_limitation(mr_slice.label_voxels(voxels), "middle_height", "T12") == Limitation.MISSING_VOXELS


def test_missing_dicom_slices_limit_only_the_body_that_they_cross(abdomen, tmp_path):
    datasets, start = build_datasets(abdomen.volume, modality="CT"), abdomen.get_slice_index("L1") - 2
    spine = label_spine(write_series(tmp_path, datasets[:start], datasets[start + 5 :]))
    assert abdomen.find_limitation(spine, "middle_height", "L1") == Limitation.MISSING_VOXELS
    assert abdomen.find_limitation(spine, "attenuation", "L1") == Limitation.MISSING_VOXELS
    assert abdomen.find_limitation(spine, "middle_height", "T11") is None


@pytest.mark.parametrize(("is_aligned", "height_limitation"), [(True, None), (False, Limitation.MISSING_VOXELS)])
def test_seam_between_stations_limits_the_body_that_it_crosses(abdomen, is_aligned, height_limitation):
    superior_mm = abdomen.centers["L1"][2]
    spine = label_spine(replace(abdomen.volume, seams=(Seam(superior_mm - 5, superior_mm + 5, is_aligned),)))
    assert abdomen.find_limitation(spine, "middle_height", "L1") == height_limitation
    assert abdomen.find_limitation(spine, "attenuation", "L1") is not None


@pytest.mark.parametrize("slices", [slice(4, 5), slice(12, 13), slice(12, None)])
def test_parasagittal_slices_are_not_measured(mr_stack, slices):
    spine = label_spine(crop_volume(mr_stack.volume, i=slices))
    assert mr_stack.find_limitation(spine, "middle_height", "L3") == Limitation.OFF_MIDLINE
    assert find_added_findings(score_result(mr_stack.case, spine), score_result(mr_stack.case, mr_stack.spine)) == []


@pytest.mark.parametrize("factor", [0.4, 2])
def test_implausible_scale_gives_angles_but_no_lengths(mr_slice, factor):
    spine = label_spine(apply_scale(mr_slice.volume, mr_slice.case, factor)[0])
    assert spine.get_measurements("disc_angle")
    assert not spine.get_measurements("middle_height")


def test_image_without_pixel_size_has_no_implausible_scale(mr_slice):
    volume = replace(apply_scale(mr_slice.volume, mr_slice.case, 2)[0], spacing_known=False)
    assert label_spine(volume).get_measurements("genant_grade")


def test_thick_coronal_slices_give_no_slip_or_lordosis(mr_slice):
    spine = label_spine(average_slices(mr_slice.volume, 1, 8))
    assert not spine.get_measurements("slip")
    assert spine.measure("lumbar_lordosis") is None


def test_very_noisy_image_has_uncertain_points(mr_slice):
    spine = label_spine(add_noise(mr_slice.volume, mr_slice.case, 0.3)[0])
    assert Limitation.UNCERTAIN_POINTS.reason in [item.reason for item in spine.unmeasured]


def test_localizer_has_no_measurements(mr_slice):
    volume = replace(mr_slice.volume, source=ScanSource(image_kind=ImageKind.PROJECTION))
    assert label_spine(volume).measurements == ()


def test_derived_series_has_heights_but_no_attenuation(abdomen):
    spine = apply_scan_source(abdomen.spine, ScanSource(image_kind=ImageKind.DERIVED))
    assert abdomen.find_limitation(spine, "middle_height", "L1") is None
    assert abdomen.find_limitation(spine, "attenuation", "L1") == Limitation.DERIVED_VALUES


def test_miscalibrated_ct_has_no_attenuation(abdomen):
    spine = label_spine(faults.miscalibrate(abdomen.volume, abdomen.case, -180)[0])
    assert abdomen.find_limitation(spine, "attenuation", "L1") == Limitation.UNCALIBRATED


def label_with_sphere(scan, diameter_mm, value):
    offsets = np.moveaxis(np.indices(scan.volume.voxels.shape), 0, -1)[..., ::-1] - scan.volume.to_ijk(
        scan.centers["L1"]
    )
    is_inside = np.linalg.norm(offsets * scan.volume.spacing, axis=-1) <= diameter_mm / 2
    return scan.label_voxels(np.where(is_inside, value, scan.volume.voxels))


@pytest.mark.parametrize("value", [850, -800], ids=["bone island", "gas"])
def test_small_lesion_is_excluded_from_attenuation(abdomen, value):
    expected = abdomen.spine.measure("attenuation", "L1")
    assert label_with_sphere(abdomen, 7, value).measure("attenuation", "L1") == pytest.approx(expected, abs=10)


@pytest.mark.parametrize("value", [850, 20], ids=["sclerotic", "lytic"])
def test_large_lesion_prevents_attenuation(abdomen, value):
    spine = label_with_sphere(abdomen, 15, value)
    assert abdomen.find_limitation(spine, "attenuation", "L1") == Limitation.FOCAL_LESION


def test_mr_lists_no_unmeasured_attenuation(mr_slice):
    assert "attenuation" not in [item.name for item in mr_slice.spine.unmeasured]


def test_tightly_cropped_ct_has_attenuation_or_a_reason():
    volume = read_scan(get_corpus_path("train/ct/verse/verse006.nii.gz")).standardize_axes()
    spine = label_spine(crop_volume(volume, i=slice(15, 22)))
    assert "attenuation" in [item.name for item in (*spine.measurements, *spine.unmeasured)]
