"""Use markups place mode without changing the user's active markups node, to which the next click adds a point."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from SpineLabelerLib.mrml.nodes import Node
from SpineLabelerLib.mrml.observers import ObserverGroup

SELECTION_NODE_ID = "vtkMRMLSelectionNodeSingleton"
INTERACTION_NODE_ID = "vtkMRMLInteractionNodeSingleton"


@contextmanager
def preserve_active_place_node(scene: Node) -> Iterator[None]:
    """Restore the active place node on exit. Slicer activates every markups node that is added, even a hidden one."""
    restore_active_node = _save_active_place_node(scene)
    try:
        yield
    finally:
        restore_active_node()


def start_place_mode(markups_node: Node) -> None:
    """Let the next click in a view add one point to `markups_node`, and then restore the previous active node."""
    scene = markups_node.GetScene()
    selection, interaction = scene.GetNodeByID(SELECTION_NODE_ID), scene.GetNodeByID(INTERACTION_NODE_ID)
    # Leaving place mode first ends an incomplete line, or an earlier call of this function.
    interaction.SetCurrentInteractionMode(interaction.ViewTransform)
    restore_active_node, persistence = _save_active_place_node(scene), interaction.GetPlaceModePersistence()
    observers = ObserverGroup()

    def on_mode_changed() -> None:
        if interaction.GetCurrentInteractionMode() != interaction.Place:
            observers.clear()
            interaction.SetPlaceModePersistence(persistence)
            if selection.GetActivePlaceNodeID() == markups_node.GetID():  # Otherwise the user has activated another.
                restore_active_node()

    selection.SetReferenceActivePlaceNodeClassName(markups_node.GetClassName())
    selection.SetActivePlaceNodeID(markups_node.GetID())
    interaction.SetPlaceModePersistence(0)
    interaction.SetCurrentInteractionMode(interaction.Place)
    observers.observe(interaction, interaction.InteractionModeChangedEvent, on_mode_changed)


def _save_active_place_node(scene: Node) -> Callable[[], None]:
    """Return a function that makes the current active place node active again."""
    selection = scene.GetNodeByID(SELECTION_NODE_ID)
    if selection is None:
        return lambda: None
    class_name, node_id = selection.GetActivePlaceNodeClassName(), selection.GetActivePlaceNodeID()
    if node_id and scene.GetNodeByID(node_id) is None:  # The next added node could reuse this dangling ID.
        node_id = None

    def restore_active_node() -> None:
        selection.SetReferenceActivePlaceNodeClassName(class_name)
        selection.SetActivePlaceNodeID(node_id)

    return restore_active_node
