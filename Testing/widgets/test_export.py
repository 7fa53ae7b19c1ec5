from types import SimpleNamespace

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
import slicer
from host.panel import get_status
from host.segments import add_cube_segments, get_segment_ids, paint_voxel
from host.user_actions import LEVEL_SPACING_MM, add_linear_parent, add_slice_displacement_parent
from support import dicom
from support.spines import get_centers

from SpineLabelerLib import Spine
from SpineLabelerLib.writers.formats import FORMATS, RequiredInput


@pytest.fixture
def export(application, labeled_panel, click_button, tmp_path):
    """Exports to a file name with the filter for a suffix, and returns the status text."""

    def export_to(name, suffix=None):
        application.queue_file_dialog_response(tmp_path / name, suffix)
        click_button("export")
        return get_status(labeled_panel)

    return export_to


@pytest.fixture
def dicom_paths(volume_node, phantom, tmp_path, monkeypatch):
    """Makes `volume_node` appear to be loaded by the DICOM module, and returns its paths by instance UID."""
    dicom.write_series(tmp_path / "study", dicom.build_datasets(phantom.volume, 2))
    files = sorted(path for path in (tmp_path / "study").rglob("*") if path.is_file())
    paths = {str(index): path for index, path in enumerate(files)}
    database = SimpleNamespace(fileForInstance=lambda uid: str(paths[uid]), instanceValue=lambda uid, tag: "")
    monkeypatch.setattr(slicer, "dicomDatabase", database, raising=False)
    volume_node.SetAttribute("DICOM.instanceUIDs", " ".join(paths))
    return paths


@pytest.mark.parametrize(
    ("filter_suffix", "typed_name", "expected_name"),
    [
        (None, "out", "out.mrk.json"),
        (None, "out.png", "out.png"),
        (None, "out_ctd.json", "out_ctd.json"),
        (None, "scan 1.2", "scan 1.2.mrk.json"),
        (".json", "out.json", "out.json"),
        (".mrk.json", "out.json", "out.mrk.json"),  # macOS truncates these three suffixes to their last component.
        ("_ctd.json", "out.json", "out_ctd.json"),
        (".nii.gz", "out.gz", "out.nii.gz"),
    ],
)
def test_typed_suffix_overrides_filter(application, export, tmp_path, filter_suffix, typed_name, expected_name):
    export(typed_name, filter_suffix)
    assert [path.name for path in tmp_path.iterdir()] == [expected_name]
    assert len(application.filters) == sum(
        output_format.required_input is not RequiredInput.DICOM for output_format in FORMATS
    )


@pytest.mark.parametrize("suffix", [".mrk.json", ".json", ".csv"])
def test_export_includes_notes(labeled_panel, export, tmp_path, suffix):
    labeled_panel.result.node.SetNthControlPointDescription(4, "fracture")
    export("out", suffix)
    assert "fracture" in (tmp_path / f"out{suffix}").read_text("utf-8")


def test_export_is_in_world_coordinates(volume_node, export, spine, tmp_path):
    add_linear_parent(volume_node)
    export("out", ".json")
    assert np.allclose(get_centers(Spine.load(tmp_path / "out.json"))["L3"], get_centers(spine)["L3"] + [0, 0, 35])


@pytest.mark.parametrize("confirms", [True, False])
def test_overwriting_after_suffix_completion_needs_confirmation(application, export, tmp_path, confirms):
    (tmp_path / "out.csv").touch()
    application.confirms = confirms
    export("out", ".csv")
    assert application.questions == ["out.csv exists. Replace it?"]
    assert bool((tmp_path / "out.csv").read_bytes()) == confirms


def test_uncertain_result_is_not_exported_in_format_without_uncertainty(labeled_panel, export, tmp_path):
    labeled_panel.result.delete_vertebra(4)
    assert "press Confirm names" in export("out", "_ctd.json")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("load_options", [0, 1], ids=["scan", "label map"])
def test_export_never_overwrites_loaded_volume_file(scene, export, tmp_path, load_options):
    sitk.WriteImage(sitk.Image(4, 4, 4, sitk.sitkUInt8), str(path := tmp_path / "other.nii.gz"))
    original_content = path.read_bytes()
    assert scene.logics["Volumes"].AddArchetypeVolume(str(path), "Other", load_options)
    assert "another input" in export("other.nii.gz", ".nii.gz")
    assert path.read_bytes() == original_content


def test_export_never_overwrites_dicom_file_with_any_name(export, dicom_paths):
    path = dicom_paths["3"] = dicom_paths["3"].rename(dicom_paths["3"].with_name("image.png"))
    original_content = path.read_bytes()
    assert "another input" in export(path, ".png")
    assert path.read_bytes() == original_content


def test_presentation_state_is_exported_only_for_unmoved_dicom_volume(volume_node, export, dicom_paths, tmp_path):
    export("out", ".dcm")
    assert pydicom.dcmread(tmp_path / "out.dcm").Modality == "PR"
    add_linear_parent(volume_node)
    assert "no longer lies" in export("moved", ".dcm")
    assert not (tmp_path / "moved.dcm").exists()


def test_exported_mask_includes_painting_and_renumbering(labeled_panel, volume_node, export, phantom, tmp_path):
    node = add_cube_segments(labeled_panel.result, [4], half_size_mm=4)
    painted_ras = phantom.volume.to_ras([200, 100, 2])
    paint_voxel(node, get_segment_ids(node)["L3"], painted_ras)
    add_linear_parent(volume_node)
    labeled_panel.result.shift(-1)
    export("out_seg.nii.gz")
    image = sitk.ReadImage(str(tmp_path / "out_seg.nii.gz"))
    painted_lps = (painted_ras + [0, 0, LEVEL_SPACING_MM]) * [-1, -1, 1]
    assert image[image.TransformPhysicalPointToIndex(painted_lps.tolist())] == 21
    assert np.count_nonzero(sitk.GetArrayViewFromImage(image)) == 3 * 9 * 9 + 1


def test_export_dialog_opens_in_directory_of_scan(application, volume_node, export, phantom_file):
    volume_node.AddDefaultStorageNode(str(phantom_file))
    export("out", ".json")
    assert application.dialog_directory == phantom_file.parent


def test_export_dialog_opens_in_default_scene_directory_without_file(application, export):
    export("out", ".json")
    assert str(application.dialog_directory) == slicer.app.defaultScenePath


@pytest.mark.parametrize("is_moved", [False, True])
def test_irregular_dicom_series_is_exported_only_at_original_position(
    volume_node, export, dicom_paths, phantom, tmp_path, is_moved
):
    displacements = np.zeros((len(dicom_paths), 3))
    displacements[1] = 0.3 * phantom.volume.ijk_to_ras[:3, 2]
    (path,) = (path for path in dicom_paths.values() if pydicom.dcmread(path).InstanceNumber == 2)
    dataset = pydicom.dcmread(path)
    dataset.ImagePositionPatient = dicom.round_numbers(dataset.ImagePositionPatient + displacements[1] * [-1, -1, 1])
    dataset.save_as(path)
    displacements[6, 2] = 5 * is_moved
    add_slice_displacement_parent(volume_node, displacements)
    export("out", ".dcm")
    assert (tmp_path / "out.dcm").exists() != is_moved
