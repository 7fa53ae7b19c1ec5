"""Mouse interaction, and preservation of the user's active tool, views and display settings."""

import numpy as np
import pytest
from host.mouse import Mouse
from host.results import store_result
from host.user_actions import add_user_markups, clone_node, get_active_place_node
from support.spines import get_centers, get_levels

from SpineLabelerLib.mrml import labels_of
from SpineLabelerLib.mrml.display.label_display import MIN_TEXT_SCALE
from SpineLabelerLib.mrml.display.place_mode import start_place_mode


def test_labeling_preserves_active_place_node(scene, volume_node, spine):
    store_result(volume_node, spine)
    assert get_active_place_node(scene) is None
    user_node = add_user_markups(scene)
    store_result(volume_node, spine).shift(-1)
    store_result(volume_node, spine)
    assert get_active_place_node(scene) is user_node


def test_new_overlay_does_not_interrupt_line_placement(scene, volume_node, spine):
    scene.get_view("Red").SetSliceOffset(900)
    store_result(volume_node, spine)
    line, interaction = add_user_markups(scene, "Line"), scene.application_logic.GetInteractionNode()
    interaction.SetCurrentInteractionMode(interaction.Place)
    Mouse(scene).click("Yellow", (0, 80, 50))
    scene.get_view("Red").SetSliceOffset(get_centers(spine)["L2"][2])
    Mouse(scene).click("Red", (0, -80, 0))
    assert line.GetNumberOfDefinedControlPoints() == 2


@pytest.mark.parametrize("view", ["Red", "Yellow", "Green"])
def test_drag_in_any_view_is_one_undo_step(scene, logic, result, spine, view):
    result.set_note(4, "fracture")
    logic.navigator.center_on_level(result, result.spine.vertebrae[4])
    start, displacement = get_centers(spine)["L3"], np.array([0, 6, 0] if view == "Yellow" else [6, 0, 0])
    Mouse(scene).drag(view, start, start + displacement)
    assert np.allclose(get_centers(result.spine)["L3"], start + displacement, atol=1.5)
    assert result.spine.vertebrae[4].note == "fracture"
    result.undo()
    assert np.allclose(result.node.GetNthControlPointPosition(4), start)
    assert result.node.GetNthControlPointDescription(4) == "fracture"


def test_clone_can_be_dragged_in_axial_view(scene, logic, result, spine):
    clone = labels_of(clone_node(result.node))
    clone.activate()
    logic.navigator.center_on_level(clone, spine.vertebrae[4])
    Mouse(scene).drag("Red", get_centers(spine)["L3"], get_centers(spine)["L3"] + [6, 0, 0])
    assert clone.spine.corrected


def test_leaving_place_mode_restores_active_node_and_persistence(scene, result):
    user_node, interaction = add_user_markups(scene), scene.application_logic.GetInteractionNode()
    interaction.SetPlaceModePersistence(1)
    start_place_mode(result.node)
    start_place_mode(result.node)
    assert get_active_place_node(scene) is result.node
    interaction.SwitchToViewTransformMode()
    assert get_active_place_node(scene) is user_node
    assert interaction.GetPlaceModePersistence()
    interaction.SetPlaceModePersistence(0)


def test_showing_displayed_result_leaves_other_views_unchanged(scene, logic, volume_node, result, other_volume):
    scene.show(other_volume, ["Red", "Green"])
    logic.navigator.show_result(result)
    assert list(map(scene.get_background, ["Red", "Yellow", "Green"])) == [other_volume, volume_node, other_volume]


def test_showing_hidden_result_replaces_other_volume_in_all_views(scene, logic, volume_node, result, other_volume):
    scene.show(other_volume)
    scene.get_composite("Red").SetNthLayerVolumeID(3, other_volume.GetID())
    scene.get_composite("Red").SetNthLayerOpacity(3, 1)
    logic.navigator.show_result(result)
    assert list(map(scene.get_background, scene.slice_logics)) == [volume_node] * 3
    assert all(map(scene.get_labels, scene.slice_logics))


def test_text_scale_fits_visible_views_until_user_sets_it(scene, result):
    display, view = result.node.GetDisplayNode(), scene.get_view("Green")
    default_scale = display.GetTextScale()
    view.SetFieldOfView(680, 680, 1)
    assert MIN_TEXT_SCALE <= display.GetTextScale() < default_scale
    view.SetMappedInLayout(False)
    assert display.GetTextScale() == default_scale
    display.SetTextScale(4.5)
    view.SetMappedInLayout(True)
    assert display.GetTextScale() == 4.5


def test_user_visibility_survives_switching_volumes(scene, volume_node, result, other_volume, spine):
    for is_visible in (False, True):
        result.node.GetDisplayNode().SetVisibility(is_visible)
        scene.show(other_volume)
        scene.show(volume_node)
        assert scene.get_labels("Yellow") == (set(get_levels(spine)) if is_visible else set())
