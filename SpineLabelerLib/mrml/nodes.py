"""The type alias, class names and scene lookup shared by the MRML layer."""

from typing import Any, TypeAlias

Node: TypeAlias = Any
"""An MRML node, a scene or another VTK object. Their Python bindings have no type information."""

SCALAR_VOLUME_CLASS = "vtkMRMLScalarVolumeNode"
POINT_LIST_CLASS = "vtkMRMLMarkupsFiducialNode"
SEGMENTATION_CLASS = "vtkMRMLSegmentationNode"
VIEW_3D_CLASS = "vtkMRMLViewNode"


def get_nodes_by_class(scene: Node, class_name: str) -> list[Node]:
    """Return the nodes of `class_name` in `scene`. `slicer.util.getNodesByClass` ignores its `scene` argument."""
    return [scene.GetNthNodeByClass(index, class_name) for index in range(scene.GetNumberOfNodesByClass(class_name))]
