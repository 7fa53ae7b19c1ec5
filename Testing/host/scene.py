"""A real MRML scene with Slicer's logics, and offscreen rendering of its views."""

import atexit

import numpy as np
import slicer
import vtk
from vtk.util.numpy_support import vtk_to_numpy

from SpineLabelerLib.mrml.display.layers import get_slice_plane
from SpineLabelerLib.mrml.nodes import get_nodes_by_class
from SpineLabelerLib.mrml.observers import ObserverGroup

ORIENTATIONS = {"Red": "Axial", "Yellow": "Sagittal", "Green": "Coronal"}
VIEW_3D = "vtkMRMLViewNode"
VIEW_SIZE_PIXELS = 440
MAX_IN_SLICE_DISTANCE_MM = 0.5


class Scene:
    def __init__(self, cache_directory):
        self.mrml = slicer.mrmlScene = slicer.vtkMRMLScene()
        self.application_logic = slicer.vtkSlicerApplicationLogic()
        self.application_logic.SetMRMLScene(self.mrml)
        self.application_logic.SetSliceLogics(vtk.vtkCollection())
        io_manager, cache_manager = slicer.vtkDataIOManager(), slicer.vtkCacheManager()
        cache_manager.SetRemoteCacheDirectory(str(cache_directory))
        io_manager.SetCacheManager(cache_manager)
        self.mrml.SetDataIOManager(io_manager)
        slicer.vtkMRMLSliceNode.AddDefaultSliceOrientationPresets(self.mrml)
        self.logics = {
            "Colors": slicer.vtkMRMLColorLogic(),
            "Volumes": slicer.vtkSlicerVolumesLogic(),
            "Markups": slicer.vtkSlicerMarkupsLogic(),
            "Segmentations": slicer.vtkSlicerSegmentationsModuleLogic(),
        }
        for name, logic in self.logics.items():
            self._attach(logic)
            self.application_logic.SetModuleLogic(name, logic)
        self.slice_logics = {name: self._attach(slicer.vtkMRMLSliceLogic()) for name in ORIENTATIONS}
        for name, logic in self.slice_logics.items():
            logic.AddSliceNode(name)
            self.application_logic.GetSliceLogics().AddItem(logic)
        self._renderers, self._styles = {}, {}
        self.reset()
        atexit.register(self._close)

    def _close(self):
        """Detach the logics in the desktop's order. A logic that outlives the application logic crashes."""
        self.mrml.Clear()
        self._styles.clear()
        self._renderers.clear()
        for logic in (*self.slice_logics.values(), *list(self.logics.values())[::-1]):
            logic.SetMRMLScene(None)
            logic.SetMRMLApplicationLogic(None)

    def _attach(self, logic):
        logic.SetMRMLApplicationLogic(self.application_logic)
        logic.SetMRMLScene(self.mrml)
        return logic

    def reset(self):
        self.mrml.Clear()
        for class_name in ("Layout", "View", "Camera", "TableView"):  # `Clear` keeps these singletons.
            for node in get_nodes_by_class(self.mrml, f"vtkMRML{class_name}Node"):
                self.mrml.RemoveNode(node)
        for name, logic in self.slice_logics.items():
            self.get_view(name).SetOrientation(ORIENTATIONS[name])
            self.get_view(name).SetMappedInLayout(True)  # The desktop's layout manager does this.
            logic.ResizeSliceNode(VIEW_SIZE_PIXELS, VIEW_SIZE_PIXELS)

    def get_view(self, name):
        return self.slice_logics[name].GetSliceNode()

    def get_composite(self, name):
        return self.slice_logics[name].GetSliceCompositeNode()

    def get_background(self, name):
        return self.mrml.GetNodeByID(self.get_composite(name).GetBackgroundVolumeID() or "")

    def add_layout(self):
        """Add a layout of slice views. As on the desktop, changing its arrangement creates 3-D and table views."""
        layout = self.mrml.AddNewNodeByClass("vtkMRMLLayoutNode")
        node_types = {
            layout.SlicerLayoutFourUpView: ("View", "Camera"),
            layout.SlicerLayoutFourUpTableView: ("View", "Camera", "TableView"),
        }

        for arrangement in (layout.SlicerLayoutSideBySideView, *node_types):
            layout.AddLayoutDescription(arrangement, "<layout/>")
        layout.SetViewArrangement(layout.SlicerLayoutSideBySideView)

        def add_views():
            for node_type in node_types.get(layout.GetViewArrangement(), ()):
                if not get_nodes_by_class(self.mrml, f"vtkMRML{node_type}Node"):
                    node = getattr(slicer, f"vtkMRML{node_type}Node")()
                    node.SetLayoutName("1")
                    if node_type != "Camera":
                        node.SetMappedInLayout(True)
                    self.mrml.AddNode(node)

        ObserverGroup().observe(layout, vtk.vtkCommand.ModifiedEvent, add_views)
        return layout

    def show(self, volume, names=ORIENTATIONS):
        for name in names:
            self.get_composite(name).SetBackgroundVolumeID(volume.GetID())
            self.slice_logics[name].FitSliceToAll()

    def get_labels(self, name):
        """Return the labels that the view `name` is configured to draw."""
        return {label for label, _ in self.get_points(name)}

    def get_points(self, name):
        """Return the label and the world position of each point that the view `name` is configured to draw."""
        view = self.get_view(name)
        origin, normal = get_slice_plane(view)
        points = []
        for display in get_nodes_by_class(self.mrml, "vtkMRMLMarkupsFiducialDisplayNode"):
            node = display.GetDisplayableNode()
            if node and display.GetVisibility(view.GetID()) and display.GetVisibility2D():
                for index in range(node.GetNumberOfControlPoints()):
                    ras = np.array(node.GetNthControlPointPositionWorld(index))
                    if display.GetSliceProjection() or abs((ras - origin) @ normal) < MAX_IN_SLICE_DISTANCE_MM:
                        points.append((node.GetNthControlPointLabel(index), ras))
        return points

    def reopen(self, directory):
        """Save the scene in `directory`, close it, and load it again."""
        assert self.mrml.WriteToMRB(str(directory / "scene.mrb"))
        self.reset()
        assert self.mrml.ReadFromMRB(str(directory / "scene.mrb"), True)

    def get_interactor(self, name):
        """Return an interactor whose events reach the markups of the view `name`."""
        self.render(name)  # Picking uses the last rendered positions.
        _window, _mapper, interactor, managers = self._renderers[name]
        if name not in self._styles:
            interactor.SetInteractorStyle(vtk.vtkInteractorStyleUser())
            style = self._styles[name] = slicer.vtkMRMLSliceViewInteractorStyle()
            style.SetSliceLogic(self.slice_logics[name])
            style.SetDisplayableManagers(managers)
            style.SetInteractor(interactor)
            interactor.Enable()
        return interactor

    def render(self, name):
        """Return the RGB image of the view `name`, rendered by Slicer's slice logic and displayable managers."""
        if name not in self._renderers:
            self._renderers[name] = self._create_renderer(name)
        window, mapper, *_ = self._renderers[name]
        mapper.SetInputConnection(self.slice_logics[name].GetImageDataConnection())
        return capture_window(window)

    def render_3d(self):
        """Return the RGB image of the 3-D view, rendered by Slicer's displayable managers."""
        renderer = vtk.vtkRenderer(background=(0.76, 0.76, 0.91), background2=(0.45, 0.47, 0.75))
        renderer.GradientBackgroundOn()
        factory = slicer.vtkMRMLThreeDViewDisplayableManagerFactory.GetInstance()
        manager_names = ("CameraDisplayableManager", "MarkupsDisplayableManager", "SegmentationsDisplayableManager3D")
        window, _interactor, managers = self._create_window(
            renderer, factory, manager_names, self.mrml.GetFirstNodeByClass(VIEW_3D)
        )
        renderer.ResetCameraClippingRange()
        window.Render()  # Label occlusion is computed from the previous frame.
        image = capture_window(window)
        managers.SetMRMLDisplayableNode(None)
        return image

    def _create_renderer(self, name):
        mapper = vtk.vtkImageMapper(color_window=255, color_level=127.5)
        renderer = vtk.vtkRenderer()
        renderer.GetActiveCamera().ParallelProjectionOn()
        renderer.AddViewProp(vtk.vtkActor2D(mapper=mapper))
        factory = slicer.vtkMRMLSliceViewDisplayableManagerFactory.GetInstance()
        manager_names = ("SegmentationsDisplayableManager2D", "MarkupsDisplayableManager")
        window, interactor, managers = self._create_window(renderer, factory, manager_names, self.get_view(name))
        return window, mapper, interactor, managers

    def _create_window(self, renderer, factory, manager_names, view):
        window = vtk.vtkRenderWindow(off_screen_rendering=True, size=(VIEW_SIZE_PIXELS, VIEW_SIZE_PIXELS))
        window.AddRenderer(renderer)
        interactor = vtk.vtkRenderWindowInteractor(render_window=window)
        factory.SetMRMLApplicationLogic(self.application_logic)
        for manager_name in manager_names:
            if not factory.IsDisplayableManagerRegistered(f"vtkMRML{manager_name}"):
                factory.RegisterDisplayableManager(f"vtkMRML{manager_name}")
        managers = slicer.vtkMRMLDisplayableManagerGroup()
        managers.Initialize(factory, renderer)
        managers.SetMRMLDisplayableNode(view)
        return window, interactor, managers


def capture_window(window):
    window.Render()
    capture = vtk.vtkWindowToImageFilter(input=window, read_front_buffer=False)
    capture.Update()
    return np.flipud(
        vtk_to_numpy(capture.GetOutput().GetPointData().GetScalars()).reshape(VIEW_SIZE_PIXELS, -1, 3)
    ).copy()
