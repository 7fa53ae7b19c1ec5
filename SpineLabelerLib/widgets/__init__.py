"""The Qt layer of the Slicer module. It reaches the scene only through `SceneLogic`."""
