"""Put a precomputed result into a scene."""

from SpineLabelerLib.mrml.logic import SceneLogic


def store_result(volume_node, spine, replace=False):
    """Store `spine` as if `volume_node` had just been labeled, and return its `ResultNode`."""
    return SceneLogic.get_instance(volume_node.GetScene()).model.store_result(volume_node, spine, replace)
