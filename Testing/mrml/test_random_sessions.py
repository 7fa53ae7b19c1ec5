"""Random sequences of user actions.

After each action, no note, pin, dragged corner or painted voxel may be lost, and no certain label, shape or segment may
be off its vertebra. The expected state is kept in voxel indices, which no transform changes, and is computed without
the code under test.
"""

import random
from dataclasses import dataclass, replace

import numpy as np
import pytest
import slicer
import vtk
from host import segments, user_actions
from host.results import store_result
from scipy.spatial.transform import Rotation

from SpineLabelerLib import Volume
from SpineLabelerLib.mrml import labels_of
from SpineLabelerLib.mrml.volumes import add_volume_node
from SpineLabelerLib.result import corrections

STEP_COUNT = 30
SEGMENTED_INDICES = (2, 5)
TOLERANCE_VOXELS = 3
"""The scans have 4 mm voxels, so that saving is fast. One level is about nine voxels."""


@dataclass(frozen=True)
class ExpectedCorrections:
    """The user's corrections, keyed by vertebra index."""

    notes: tuple[tuple[int, str], ...] = ()
    pin: tuple[int, str] | None = None
    shift: int = 0
    corners: tuple[tuple[tuple[int, int], tuple[float, ...]], ...] = ()
    """The IJK position of each dragged corner, by vertebra index and point index."""


class RandomSession:
    def __init__(self, scene, phantom, spine, directory, seed):
        self.scene, self.spine, self.directory, self.random = scene, spine, directory, random.Random(seed)
        self.volume = Volume(phantom.volume.voxels[:, ::4, ::4], phantom.volume.ijk_to_ras @ np.diag([4, 4, 1, 1]))
        self.centers = self.volume.to_ijk(spine.column.ras[spine.column.find_body_index(spine.vertebrae[0].ras) :])
        self.first_level_index = spine.variant.levels.index(spine.vertebrae[0].name)
        for name, voxels in {"Scan": self.volume.voxels, "Series": self.volume.voxels // 2}.items():
            add_volume_node(scene.mrml, replace(self.volume, voxels=voxels), name)
        add_volume_node(scene.mrml, replace(self.volume, voxels=self.volume.voxels[::-1] // 3), "Other patient")
        if seed % 2:
            user_actions.group_into_study(self.get_node("Scan"), self.get_node("Series"))
        scene.show(self.get_node("Scan"))
        self.undo_stack, self.redo_stack = [ExpectedCorrections()], []
        self.shapes = {
            index: self.volume.to_ijk(vertebra.shape.points)
            for index, vertebra in enumerate(spine.vertebrae)
            if vertebra.shape
        }
        self.store_result()
        node = segments.add_cube_segments(self.result, SEGMENTED_INDICES, half_size_mm=4)
        self.segment_ids = dict(zip(SEGMENTED_INDICES, segments.get_segment_ids(node).values(), strict=True))
        self.painted_voxels = {index: [np.rint(self.centers[index])] for index in SEGMENTED_INDICES}

    def get_node(self, name):
        return self.scene.mrml.GetFirstNodeByName(name)

    def choose_volume(self):
        return self.get_node(self.random.choice(["Scan", "Scan", "Series"]))

    @property
    def result(self):
        return labels_of(self.get_node("Scan"))

    @property
    def segmentation(self):
        return self.scene.mrml.GetFirstNodeByClass("vtkMRMLSegmentationNode")

    def to_world(self, ijk):
        return (get_ijk_to_world(self.get_node("Scan")) @ [*ijk, 1])[:3]

    def to_ijk(self, points):
        return np.linalg.solve(get_ijk_to_world(self.get_node("Scan")), np.c_[points, np.ones(len(points))].T)[:3].T

    @property
    def expected(self):
        return self.undo_stack[-1]

    def record_correction(self, **changes):
        self.undo_stack.append(replace(self.expected, **changes))
        self.redo_stack.clear()

    def store_result(self):
        matrix = get_ijk_to_ras(self.get_node("Scan")) @ np.linalg.inv(self.volume.ijk_to_ras)
        local_spine = corrections.transform_spine(self.spine, lambda points: points @ matrix[:3, :3].T + matrix[:3, 3])
        store_result(self.get_node("Scan"), local_spine, replace=True)

    def get_expected_level(self, index, shift):
        return self.spine.variant.levels[self.first_level_index + index + shift]

    # User actions

    def relabel(self):
        self.store_result()
        self.record_correction(pin=None, shift=0, corners=())  # Relabeling discards corrections, but keeps notes.

    def pin_level(self):
        index, shift = self.random.randint(2, 5), self.random.choice([-1, 0])
        self.result.set_name(index, self.get_expected_level(index, shift))
        self.record_correction(pin=(index, self.get_expected_level(index, shift)), shift=shift)

    def edit_note(self):
        index, text = self.random.randint(0, 6), f"note {self.random.random()}"
        self.result.node.SetNthControlPointDescription(index, text)
        self.record_correction(notes=tuple((dict(self.expected.notes) | {index: text}).items()))

    def drag_point(self):
        index, node = self.random.randint(1, 6), self.result.node
        ijk = self.centers[index] + [self.random.uniform(0.1, 0.5), 0, 0]
        node.SetNthControlPointPosition(index, *(get_ijk_to_ras(self.get_node("Scan")) @ [*ijk, 1])[:3])
        self.record_correction()

    def drag_corner(self):
        index, point_index = self.random.choice(list(self.shapes)), self.random.randrange(4)
        points = self.shapes[index]
        ijk = points[point_index] + self.random.uniform(0.05, 0.2) * (points[:4].mean(0) - points[point_index])
        self.result.move_corner(index, point_index, self.to_world(ijk))
        corners = dict(self.expected.corners) | {(index, point_index): tuple(ijk)}
        self.record_correction(corners=tuple(corners.items()))

    def paint(self):
        index = self.random.choice(SEGMENTED_INDICES)
        voxel = np.rint(self.centers[index]) + [self.random.randint(3, 12), 0, 0]
        segments.paint_voxel(self.segmentation, self.segment_ids[index], self.to_world(voxel))
        self.painted_voxels[index].append(voxel)

    def undo(self):
        if self.result.can_undo:
            self.result.undo()
            self.redo_stack.append(self.undo_stack.pop())

    def redo(self):
        if self.result.can_redo:
            self.result.redo()
            self.undo_stack.append(self.redo_stack.pop())

    def add_transform(self):
        matrix = user_actions.make_superior_translation(self.random.choice([-1, 1]) * user_actions.LEVEL_SPACING_MM)
        matrix[:3, :3] = Rotation.from_euler("x", self.random.uniform(-4, 4), degrees=True).as_matrix()
        parent = user_actions.add_linear_parent(self.choose_volume(), matrix)
        if self.random.random() < 0.5:
            self.choose_volume().SetAndObserveTransformNodeID(parent.GetID())

    def delete_transform(self):
        if parent := self.choose_volume().GetParentTransformNode():
            self.scene.mrml.RemoveNode(parent)

    def harden(self):
        nodes = [self.get_node("Scan"), self.get_node("Series"), self.result.node, self.segmentation]
        for node in self.random.sample(nodes, 3):
            node.HardenTransform()

    def edit_origin(self):
        node = self.choose_volume()
        node.SetOrigin(*np.add(node.GetOrigin(), [0, 0, user_actions.LEVEL_SPACING_MM]))

    def clone(self):
        user_actions.clone_node(self.result.node)

    def link(self):
        """Register the other series first, as the confirmation prompt requires."""
        scan, series = self.get_node("Scan"), self.get_node("Series")
        series.CopyOrientation(scan)
        series.SetAndObserveTransformNodeID(scan.GetTransformNodeID())
        self.result.link(series)

    def show_volume(self):
        view = self.random.choice(["Yellow", "Green"])
        self.scene.show(self.get_node(self.random.choice(["Scan", "Series", "Other patient"])), [view])

    def swap_voxels(self):
        scan = self.get_node("Scan")
        original_voxels = slicer.util.arrayFromVolume(scan).copy()
        slicer.util.updateVolumeFromArray(scan, np.roll(original_voxels, 9, axis=1))
        assert not any(map(self.scene.get_labels, self.scene.slice_logics))
        slicer.util.updateVolumeFromArray(scan, original_voxels)

    def reopen(self):
        self.scene.reopen(self.directory)
        self.undo_stack, self.redo_stack = [self.expected], []

    ACTIONS = (relabel, pin_level, edit_note, drag_point, undo, undo, redo, add_transform, harden, edit_origin, clone)
    ACTIONS += (link, show_volume, show_volume, delete_transform, swap_voxels, reopen, drag_corner, paint)

    # Invariants

    def check_invariants(self):
        spine = self.result.spine
        notes = {index: vertebra.note for index, vertebra in enumerate(spine.vertebrae) if vertebra.note}
        assert notes == dict(self.expected.notes)
        if self.expected.pin:
            index, level = self.expected.pin
            assert spine.pins[level] == spine.vertebrae[index].ras
        for view in ("Yellow", "Green"):
            self.check_labels(view)
        self.check_shapes(spine)
        self.check_segments()

    def check_labels(self, view):
        volume, points = self.scene.get_background(view), self.scene.get_points(view)
        if volume.GetName() != "Series":
            assert bool(points) == (volume.GetName() == "Scan")
        for label, ras in points:
            distances = np.linalg.norm(self.centers - np.linalg.solve(get_ijk_to_world(volume), [*ras, 1])[:3], axis=1)
            assert distances.min() < TOLERANCE_VOXELS
            if not label.endswith("?"):
                assert label == self.get_expected_level(distances.argmin(), self.expected.shift)

    def check_shapes(self, spine):
        corners = dict(self.expected.corners)
        for index, points in self.shapes.items():
            expected = [corners.get((index, point_index), point) for point_index, point in enumerate(points)]
            assert np.allclose(self.to_ijk(spine.vertebrae[index].shape.points), expected, rtol=0, atol=0.05)

    def check_segments(self):
        for index, segment_id in self.segment_ids.items():
            name = self.segmentation.GetSegmentation().GetSegment(segment_id).GetName()
            assert name.rstrip("?") == self.get_expected_level(index, self.expected.shift)
            voxels = self.to_ijk(segments.get_voxel_positions(self.segmentation, segment_id))
            assert np.abs(voxels[:, None] - self.painted_voxels[index]).max(2).min(0).max() < 0.05
        for view in ("Yellow", "Green"):
            if self.scene.get_background(view) is self.get_node("Other patient"):
                assert not self.segmentation.GetDisplayNode().GetVisibility(self.scene.get_view(view).GetID())


def get_ijk_to_ras(volume):
    volume.GetIJKToRASMatrix(matrix := vtk.vtkMatrix4x4())
    return slicer.util.arrayFromVTKMatrix(matrix)


def get_ijk_to_world(volume):
    parent = volume.GetParentTransformNode()
    to_world = slicer.util.arrayFromTransformMatrix(parent, toWorld=True) if parent else np.eye(4)
    return to_world @ get_ijk_to_ras(volume)


@pytest.mark.parametrize("seed", range(6))
def test_random_actions_preserve_corrections_and_label_positions(scene, phantom, spine, tmp_path, seed):
    session = RandomSession(scene, phantom, spine, tmp_path, seed)
    for step in range(1, STEP_COUNT + 1):
        action = session.random.choice(RandomSession.ACTIONS)
        print(step, action.__name__)  # Pytest displays this on failure.
        action(session)
        session.check_invariants()
