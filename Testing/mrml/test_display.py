import numpy as np
from host.results import store_result
from support.spines import get_centers, get_levels

from SpineLabelerLib import Volume
from SpineLabelerLib.mrml.display.layers import get_slice_plane
from SpineLabelerLib.mrml.display.reformats import RIB_PROJECTION
from SpineLabelerLib.mrml.display.view_navigation import list_levels
from SpineLabelerLib.writers.palette import REGION_COLORS


def test_longitudinal_views_display_all_labels(scene, result, spine):
    assert scene.get_labels("Yellow") == scene.get_labels("Green") == set(get_levels(spine))


def test_axial_view_displays_only_intersected_level(scene, result, spine):
    disc = next(disc for disc in spine.discs if disc.name == "L3-L4")
    for offset, expected in [
        (get_centers(spine)["L4"][2] + 6, {"L4"}),
        (disc.ras[2], {"L3-L4"}),
        (get_centers(spine)["S1"][2] - 40, set()),
        (spine.vertebrae[0].ras[2] + 30, set()),
    ]:
        scene.get_view("Red").SetSliceOffset(offset)
        assert scene.get_labels("Red") == expected


def test_views_are_classified_by_orientation_not_name(scene, result, spine):
    scene.get_view("Red").SetOrientation("Sagittal")
    scene.get_view("Yellow").SetOrientation("Axial")
    scene.get_view("Yellow").SetSliceOffset(get_centers(spine)["L2"][2])
    assert scene.get_labels("Red") == set(get_levels(spine))
    assert scene.get_labels("Yellow") == {"L2"}


def test_axial_view_aligns_with_plane_of_each_level(scene, logic, result, spine):
    levels = list_levels(spine)
    assert [level.name for level in levels[-3:]] == ["L5", "L5-S1", "S1"]
    angles = []
    for level in levels:
        logic.navigator.center_on_level(result, level)
        origin, normal = get_slice_plane(scene.get_view("Red"))
        assert np.allclose(origin, level.ras)
        assert scene.get_labels("Red") == {level.name}
        assert scene.get_view("Red").GetSliceToRAS().GetElement(0, 0) < -0.9, "the patient's right is on the left"
        angles.append(np.degrees(np.arcsin(normal[1])))
    disc_angles = [np.degrees(np.arcsin(disc.normal[1])) for disc in spine.discs]
    assert np.allclose(angles[1::2], disc_angles)
    assert np.ptp(angles) > 40
    assert np.allclose(angles[2:-1:2], np.convolve(disc_angles, [0.5, 0.5], "valid"), atol=0.5)


def test_rib_projection_shows_posterior_bone_on_correct_side():
    voxels = np.zeros((60, 60, 60), np.int16)  # 3 mm voxels, centered on the origin
    voxels[40, 20, 45] = 700  # 45 mm right, 30 mm posterior and 30 mm superior
    voxels[20, 40, 15] = 900  # Anterior, like the aorta
    matrix = np.diag([3.0, 3, 3, 1])
    matrix[:3, 3] = -90
    projection = RIB_PROJECTION.compute(Volume(voxels, matrix), np.array([[0, 0, 40.0], [0, 0, -40]]))
    k, j, i = np.unravel_index(projection.voxels.argmax(), projection.voxels.shape)
    assert np.allclose(projection.to_ras([i, j, k]), [45, 0, 30], atol=1)
    assert i < projection.voxels.shape[2] / 2
    assert 500 < projection.voxels.max() <= 700


def test_rendered_views_contain_color_of_each_region(scene, result, spine):
    scene.get_view("Red").SetSliceOffset(get_centers(spine)["L4"][2])

    def get_rendered_regions(view):
        image = scene.render(view).astype(int)
        return {name for name, color in REGION_COLORS.items() if np.sum(np.abs(image - color).max(-1) < 30) > 10}

    assert get_rendered_regions("Yellow") == get_rendered_regions("Green") == {"thoracic", "lumbar", "sacral"}
    assert get_rendered_regions("Red") == {"lumbar"}


def test_hiding_or_deleting_point_list_clears_overlays(scene, result):
    result.node.GetDisplayNode().SetVisibility(False)
    assert not scene.get_labels("Red") | scene.get_labels("Yellow")
    result.node.GetDisplayNode().SetVisibility(True)
    assert scene.get_labels("Red")
    scene.mrml.RemoveNode(result.node)
    assert scene.mrml.GetNumberOfNodesByClass("vtkMRMLMarkupsFiducialNode") == 0


def test_each_view_displays_only_its_patients_labels(scene, result, other_volume, spine):
    scene.show(other_volume, ["Red", "Green"])
    assert not scene.get_labels("Red") | scene.get_labels("Green")
    other_result = store_result(other_volume, spine)
    other_result.shift(-3)
    assert scene.get_labels("Green") == set(get_levels(other_result.spine))
    assert scene.get_labels("Yellow") == set(get_levels(result.spine))


def test_labels_in_zoomed_out_view_alternate_sides(scene, result, spine):
    scene.get_view("Yellow").SetFieldOfView(1700, 1700, 1)  # About 9 pixels for each level
    centers = get_centers(spine)
    is_posterior = {
        label: ras[1] < centers[label][1]
        for label, ras in scene.get_points("Yellow")
        if not np.allclose(ras, centers[label])
    }
    assert [is_posterior[level] for level in ("L1", "L2", "L3", "L4")] in ([True, False] * 2, [False, True] * 2)
    assert not result.node.GetDisplayNode().GetVisibility(scene.get_view("Yellow").GetID())


def test_point_being_placed_has_no_node_name_in_label(logic, result, monkeypatch):
    monkeypatch.setattr(logic.model, "defer", lambda callback: None)
    index = result.node.AddControlPoint(0, 0, 0, "")
    assert result.node.GetNthControlPointLabel(index) == "+"


def test_default_display_options_apply_to_unselected_result(scene, logic, result, other_volume, spine):
    logic.selection.select_volume(result.volume)
    logic.show_discs = True
    scene.show(other_volume, ["Green"])
    store_result(other_volume, spine)
    assert "L3-L4" in scene.get_labels("Green")


def test_showing_result_aims_default_camera_at_spine(scene, logic, result, spine):
    layout = scene.add_layout()
    layout.SetViewArrangement(layout.SlicerLayoutFourUpView)
    logic.navigator.show_result(result)
    camera, centers = scene.mrml.GetFirstNodeByClass("vtkMRMLCameraNode"), np.array(list(get_centers(spine).values()))
    assert np.allclose(camera.GetFocalPoint(), (centers.min(0) + centers.max(0)) / 2)


def test_reopened_scene_has_no_unsaved_changes(scene, result, tmp_path):
    for node, name in ((result.volume, "scan.nrrd"), (result.node, "points.mrk.json")):
        node.AddDefaultStorageNode(str(tmp_path / name))
        assert node.GetStorageNode().WriteData(node)
    scene.mrml.SetRootDirectory(str(tmp_path))
    assert scene.mrml.Commit(str(tmp_path / "scene.mrml"))
    scene.reset()
    scene.mrml.SetURL(str(tmp_path / "scene.mrml"))
    assert scene.mrml.Import()
    assert not scene.mrml.GetStorableNodesModifiedSinceRead(None)
    assert not scene.mrml.GetModifiedSinceRead()
