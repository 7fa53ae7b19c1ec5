"""Typed access to the module's parameter node, which is saved with the scene."""

import slicer

from SpineLabelerLib.mrml.nodes import Node
from SpineLabelerLib.system.constants import DETECTORS

MODULE_NAME = "SpineLabeler"
PARAMETER_NODE_CLASS = "vtkMRMLScriptedModuleNode"
INPUT_VOLUME_ROLE = "InputVolume"
DETECTOR_KEY = "Detector"
MODEL_KEY = "Model"
SHOW_DISCS_KEY = "ShowDiscs"
TEXT_SCALE_KEY = "ChosenTextSize"


def is_parameter_node(node: Node) -> bool:
    return bool(node.IsA(PARAMETER_NODE_CLASS) and node.GetSingletonTag() == MODULE_NAME)


class SpineLabelerParameterNode:
    """Wraps the singleton node that `ScriptedLoadableModuleLogic.getParameterNode` returns.

    The node is created by the first assignment. It is looked up on each access, because loading a scene replaces it.
    """

    def __init__(self, scene: Node) -> None:
        self._scene = scene

    @property
    def input_volume(self) -> Node:
        node = self._find_node()
        return node and node.GetNodeReference(INPUT_VOLUME_ROLE)

    @input_volume.setter
    def input_volume(self, volume: Node) -> None:
        self._ensure_node().SetNodeReferenceID(INPUT_VOLUME_ROLE, volume and volume.GetID())

    @property
    def detector(self) -> str:
        return self._get_parameter(DETECTOR_KEY) or DETECTORS[0]

    @detector.setter
    def detector(self, name: str) -> None:
        self._ensure_node().SetParameter(DETECTOR_KEY, name)

    @property
    def model_directory(self) -> str:
        """The path of a custom model, or an empty string for the bundled one."""
        return self._get_parameter(MODEL_KEY)

    @model_directory.setter
    def model_directory(self, path: str) -> None:
        self._ensure_node().SetParameter(MODEL_KEY, path)

    @property
    def show_discs(self) -> bool:
        """The default for new results."""
        return self._get_parameter(SHOW_DISCS_KEY) == "true"

    @show_discs.setter
    def show_discs(self, is_enabled: bool) -> None:
        self._ensure_node().SetParameter(SHOW_DISCS_KEY, str(is_enabled).lower())

    @property
    def text_scale(self) -> float | None:
        """The default for new results. None selects automatic scaling."""
        return float(self._get_parameter(TEXT_SCALE_KEY) or 0) or None

    @text_scale.setter
    def text_scale(self, scale: float | None) -> None:
        self._ensure_node().SetParameter(TEXT_SCALE_KEY, str(scale or ""))

    def _get_parameter(self, key: str) -> str:
        node = self._find_node()
        return str(node.GetParameter(key)) if node else ""

    def _find_node(self) -> Node:
        return self._scene.GetSingletonNode(MODULE_NAME, PARAMETER_NODE_CLASS)

    def _ensure_node(self) -> Node:
        if (node := self._find_node()) is None:
            node = slicer.vtkMRMLScriptedModuleNode()
            node.SetSingletonTag(MODULE_NAME)
            node.SetName(MODULE_NAME)
            node.SetAttribute("ModuleName", MODULE_NAME)
            node = self._scene.AddNode(node)
        return node
