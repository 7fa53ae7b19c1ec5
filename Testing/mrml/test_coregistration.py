"""Which series share a result, and how a study keeps one numbering."""

from types import SimpleNamespace

import numpy as np
import pytest
import slicer
from host.results import store_result
from host.user_actions import LEVEL_SPACING_MM, add_linear_parent, group_into_study, make_other_patient_voxels
from support.spines import get_levels

from SpineLabelerLib.mrml import labels_of
from SpineLabelerLib.mrml.results.reconciliation import CONFLICT_WARNING, add_conflict_warning
from SpineLabelerLib.mrml.volumes import add_volume_node
from SpineLabelerLib.result import corrections
from SpineLabelerLib.spine.provenance import UserCorrections


@pytest.fixture(params=["study", "link"])
def coregistered_volume(request, scene, volume_node, result, other_volume):
    """A second series that displays `result` in the coronal view."""
    if request.param == "study":
        group_into_study(volume_node, other_volume)
    else:
        result.link(other_volume)
    scene.show(other_volume, ["Green"])
    assert scene.get_labels("Green")
    return other_volume


@pytest.fixture
def conflicting_spine(spine):
    """A confident result whose numbering differs from that of `spine` by one level."""
    return corrections.transform_spine(spine, lambda points: points + [0, 0, 35])


@pytest.mark.parametrize(
    ("patient_id", "study_uid", "frame_uid", "offset_mm", "is_shared"),
    [
        pytest.param("A", "2.1", "1.1", 0, True, id="same frame"),
        pytest.param("A", "2.2", "1.1", 0, True, id="one visit as two studies"),
        pytest.param("A", "2.1", "1.2", 0, True, id="de-identified with consistent images"),
        pytest.param("A", "2.1", "1.2", LEVEL_SPACING_MM, False, id="patient moved"),
        pytest.param("A", "2.1", "1.2", 400, False, id="no overlap"),
        pytest.param("A", "2.2", "1.2", 0, False, id="other study and frame"),
        pytest.param("B", "2.1", "1.1", 0, False, id="other patient"),
        pytest.param("A", "2.2", "", 0, False, id="no frame"),
    ],
)
def test_dicom_series_share_result_by_frame_of_reference_or_image_comparison(
    scene, result, volume_node, other_volume, monkeypatch, patient_id, study_uid, frame_uid, offset_mm, is_shared
):
    other_volume.SetOrigin(*np.add(other_volume.GetOrigin(), [0, 0, offset_mm]))
    tags = ("0010,0020", "0020,000D", "0020,0052")
    headers = {"7": dict(zip(tags, ("A", "2.1", "1.1"), strict=True))}
    headers["8"] = dict(zip(tags, (patient_id, study_uid, frame_uid), strict=True))
    database = SimpleNamespace(instanceValue=lambda uid, tag: headers[uid][tag])
    monkeypatch.setattr(slicer, "dicomDatabase", database, raising=False)
    volume_node.SetAttribute("DICOM.instanceUIDs", "7 70")
    other_volume.SetAttribute("DICOM.instanceUIDs", "8 80")
    scene.show(other_volume, ["Red"])
    assert bool(scene.get_labels("Red")) == is_shared


def test_sharing_requires_unchanged_relative_position(scene, volume_node, coregistered_volume):
    parent = add_linear_parent(volume_node)
    assert not scene.get_labels("Green")
    volume_node.HardenTransform()
    assert not scene.get_labels("Green")
    coregistered_volume.SetAndObserveTransformNodeID(parent.GetID())
    assert scene.get_labels("Green")
    coregistered_volume.HardenTransform()
    assert scene.get_labels("Green")


def test_replacing_voxels_ends_sharing(scene, coregistered_volume, phantom):
    slicer.util.updateVolumeFromArray(coregistered_volume, make_other_patient_voxels(phantom.volume))
    assert not scene.get_labels("Green")


def test_series_loaded_after_labeled_volume_moved_has_no_result(scene, volume_node, result, phantom):
    add_linear_parent(volume_node)
    volume_node.HardenTransform()
    later_volume = add_volume_node(scene.mrml, phantom.volume, "Later")
    group_into_study(volume_node, later_volume)
    assert labels_of(later_volume) is None


def test_series_moved_before_first_display_has_no_result(volume_node, other_volume, spine):
    group_into_study(volume_node, other_volume)
    store_result(volume_node, spine)
    other_volume.SetOrigin(0, 0, 0)
    assert labels_of(other_volume) is None


def test_later_result_inherits_user_numbering_and_notes(volume_node, result, coregistered_volume, spine):
    result.shift(-1)
    result.set_note(4, "fracture")
    second = store_result(coregistered_volume, spine)
    assert labels_of(coregistered_volume) is second
    assert labels_of(volume_node) is result
    assert get_levels(second.spine) == get_levels(result.spine)
    assert second.spine.vertebrae[4].note == "fracture"


def test_correction_is_displayed_on_both_series(scene, result, coregistered_volume, spine):
    second = store_result(coregistered_volume, spine)
    result.shift(-1)
    assert scene.get_labels("Green") == scene.get_labels("Yellow") == set(get_levels(result.spine))
    result.undo()
    assert labels_of(coregistered_volume) is second


def test_conflicting_automatic_results_are_uncertain(volume_node, result, coregistered_volume, conflicting_spine):
    second = store_result(coregistered_volume, conflicting_spine)
    assert labels_of(volume_node) is labels_of(coregistered_volume) is second
    assert second.spine.status == "uncertain"
    assert not second.spine.corrected
    assert CONFLICT_WARNING in second.spine.reasons


def test_uncertain_result_does_not_supersede_confident_one(volume_node, result, coregistered_volume, conflicting_spine):
    uncertain_spine = corrections.delete_vertebra(conflicting_spine, 4).replace_corrections(UserCorrections())
    assert uncertain_spine.status == "uncertain"
    store_result(coregistered_volume, uncertain_spine)
    assert labels_of(volume_node) is labels_of(coregistered_volume) is result


def test_disjoint_regions_of_one_study_keep_separate_results(scene, volume_node, result, phantom, spine):
    sagittal, axial = (add_volume_node(scene.mrml, phantom.volume, name) for name in ("Cervical", "Cervical, axial"))
    for node in (sagittal, axial):
        node.SetOrigin(*np.add(node.GetOrigin(), [0, 0, 400]))
    group_into_study(volume_node, sagittal, axial)
    cervical_spine = corrections.transform_spine(add_conflict_warning(spine), lambda points: points + [0, 0, 400])
    cervical_result = store_result(sagittal, cervical_spine)
    result.shift(-1)
    assert labels_of(volume_node) is result
    assert labels_of(sagittal) is labels_of(axial) is cervical_result
