import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk
import slicer
from host.results import store_result
from host.scene import Scene
from host.user_actions import add_linear_parent, get_active_place_node
from support.scans import crop_volume
from support.spines import get_centers, get_levels, list_levels

from SpineLabelerLib.mrml import labels_of, table_node
from SpineLabelerLib.mrml.display.display_properties import get_user_text_scale
from SpineLabelerLib.mrml.volumes.signature import VolumeSignature

NOTE = 'Wedge fracture, 25% \N{EN DASH} "old" & <stable>'


@pytest.fixture(scope="module")
def module_plain_scene(session_scene, tmp_path_factory):
    plain_scene = Scene(tmp_path_factory.mktemp("cache"))
    slicer.mrmlScene = session_scene.mrml
    return plain_scene


@pytest.fixture
def plain_scene(module_plain_scene):
    """A scene without a `SceneLogic`, as in a Slicer without the extension."""
    yield module_plain_scene
    module_plain_scene.reset()


def copy_scene_fixture(name, volumes, directory):
    """Copy a frozen scene into `directory`, write its generated `volumes`, and return the path of its `.mrml` file."""
    scene_directory = shutil.copytree(Path(__file__).with_name(name), directory / "scene")
    for volume_name, volume in volumes.items():
        sitk.WriteImage(volume.to_sitk(), str(scene_directory / "Data" / f"{volume_name}.nrrd"))
    return scene_directory / "scene.mrml"


@pytest.fixture(scope="module")
def format_1_path(phantom, tmp_path_factory):
    """A scene written by version 0.1.

    "Phantom" has L3 renamed to L2, a dragged point, text typed as a label and as a description, a custom text scale
    and a linked series. "Cropped" is confirmed, and was not displayed.
    """
    volumes = {
        "Phantom": phantom.volume,
        "Linked": phantom.volume,
        "Cropped": crop_volume(phantom.volume, j=slice(170)),
    }
    return copy_scene_fixture("scene-format-1", volumes, tmp_path_factory.mktemp("format-1"))


@pytest.fixture(scope="module")
def format_2_path(phantom, tmp_path_factory):
    """A scene written by version 0.2.0.

    "Phantom" has a pin, a note, a dragged corner, a table, a custom text scale, disc labels, a parameter node, and a
    linked series in the coronal view.
    """
    volumes = {"Phantom": phantom.volume, "Linked": replace(phantom.volume, voxels=phantom.volume.voxels // 2)}
    return copy_scene_fixture("scene-format-2", volumes, tmp_path_factory.mktemp("format-2"))


@pytest.fixture(params=["as written", "saved again"])
def format_2_result(request, scene, format_2_path, tmp_path):
    load_mrml(scene, format_2_path)
    if request.param == "saved again":
        scene.reopen(tmp_path)
    return labels_of(slicer.util.getNode("Phantom"))


def load_mrml(scene, path):
    scene.mrml.SetURL(str(path))
    scene.mrml.SetRootDirectory(str(path.parent))
    assert scene.mrml.Connect()


def get_notes(spine):
    return {vertebra.name: vertebra.note for vertebra in spine.vertebrae if vertebra.note}


def test_format_2_scene_restores_corrections(format_2_result):
    spine = format_2_result.spine
    assert get_levels(spine) == list_levels("T10", "S1")
    assert list(spine.pins) == ["L2"]
    assert spine.pins["L2"] == pytest.approx((0.3786, 15.9668, 5.6595), abs=0.001)
    assert get_notes(spine) == {"L3": NOTE}
    assert spine.vertebrae[4].corners[0] == pytest.approx((0.5209, 31.0986, 17.4943), abs=0.001)
    assert spine.measure("anterior_height", "L2") == pytest.approx(24.847, abs=0.001)
    assert not format_2_result.can_undo


def test_format_2_scene_restores_link_table_and_options(scene, logic, format_2_result):
    assert labels_of(slicer.util.getNode("Linked")) is format_2_result
    assert scene.get_labels("Green") >= {*list_levels("T10", "S1"), "L2-L3"}
    assert get_user_text_scale(format_2_result.node) == 2.5
    assert table_node(format_2_result.node).GetName() == "Spine measurements"
    assert scene.mrml.GetNumberOfNodesByClass("vtkMRMLTableNode") == 1
    assert logic.selection.volume is format_2_result.volume
    assert (logic.parameters.detector, logic.parameters.show_discs, logic.parameters.text_scale) == ("dpm", True, 2.5)


def test_signature_is_serialized_as_in_format_2(format_2_result):
    stored = json.loads(format_2_result.node.GetAttribute("SpineLabeler.Anchor"))
    assert list(stored) == ["version", "voxels", "size", "matrix"]
    assert json.loads(VolumeSignature.from_node(format_2_result.volume).to_json()) == stored


def test_format_1_scene_is_migrated_without_loss(scene, format_1_path, tmp_path):
    load_mrml(scene, format_1_path)
    for _ in ("as written", "saved again"):
        result = labels_of(slicer.util.getNode("Phantom"))
        spine = result.spine
        assert get_levels(spine) == list_levels("T10", "S1")
        assert list(spine.pins) == ["L2"]
        assert spine.corrected
        assert np.allclose(get_centers(spine)["T12"], [2.710, 5.019, 76.730], atol=0.001)
        assert get_notes(spine) == {"T11": "haemangioma", "L3": NOTE}
        assert get_user_text_scale(result.node) == 2.5
        assert not result.can_undo
        assert scene.get_labels("Green") == scene.get_labels("Yellow") == set(get_levels(spine))
        if active_node := get_active_place_node(scene):
            assert active_node.GetSaveWithScene(), "an overlay must not become the active place node"
        scene.reopen(tmp_path)
    cropped = slicer.util.getNode("Cropped")
    scene.show(cropped)
    assert labels_of(cropped).spine.confirmed
    assert scene.get_labels("Yellow") == set(list_levels("T10", "L2"))


@pytest.mark.parametrize("version", [1, 2])
def test_transform_hardened_without_extension_is_applied_on_load(scene, plain_scene, format_1_path, tmp_path, version):
    if version == 1:
        load_mrml(plain_scene, format_1_path)
    else:
        load_mrml(scene, format_1_path)
        assert scene.mrml.WriteToMRB(str(tmp_path / "migrated.mrb"))
        assert plain_scene.mrml.ReadFromMRB(str(tmp_path / "migrated.mrb"), True)
    for name in ("Phantom", "Vertebrae_1"):
        add_linear_parent(node := plain_scene.mrml.GetFirstNodeByName(name))
        node.HardenTransform()
    assert plain_scene.mrml.WriteToMRB(str(tmp_path / "hardened.mrb"))
    assert scene.mrml.ReadFromMRB(str(tmp_path / "hardened.mrb"), True)
    spine = labels_of(slicer.util.getNode("Phantom")).spine
    assert get_levels(spine) == list_levels("T10", "S1")
    assert spine.vertebrae[5].note == NOTE
    assert np.allclose(spine.pins["L2"], [0.310, 16.444, 5.619 + 35], atol=0.001)


def test_saved_scene_displays_labels_without_extension(scene, plain_scene, result, other_volume, spine, tmp_path):
    scene.show(other_volume)
    store_result(other_volume, spine).shift(-1)
    scene.get_view("Red").SetSliceOffset(get_centers(spine)["L3"][2])
    assert scene.mrml.WriteToMRB(str(tmp_path / "scene.mrb"))
    assert plain_scene.mrml.ReadFromMRB(str(tmp_path / "scene.mrb"), True)
    assert plain_scene.get_labels("Yellow") == set(list_levels("T10", "S1"))
    assert plain_scene.get_labels("Red") == {"L2"}
    plain_scene.mrml.GetFirstNodeByName(result.node.GetName()).GetDisplayNode().SetVisibility(True)
    assert len(plain_scene.get_points("Yellow")) == 2 * len(spine.vertebrae) + 1


def test_saved_scene_restores_pins_notes_uncertainty_and_axial_label(scene, result, other_volume, spine, tmp_path):
    other_result = store_result(other_volume, spine)
    other_result.node.RemoveNthControlPoint(3)
    result.set_name(4, "L2")
    result.set_note(4, NOTE + "\n50%3B; a:b")
    uncertain_spine, pinned_spine = other_result.spine, result.spine
    assert uncertain_spine.status == "uncertain"
    scene.reopen(tmp_path)

    assert labels_of(slicer.util.getNode("Other series")).spine == uncertain_spine
    reopened = labels_of(slicer.util.getNode("Phantom"))
    assert reopened.spine == pinned_spine
    scene.get_view("Red").SetSliceOffset(get_centers(pinned_spine)["L2"][2])
    assert scene.get_labels("Red") == {"L2"}
    reopened.shift(1)
    assert scene.get_labels("Red") == {"L3"}
