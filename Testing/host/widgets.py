"""Test doubles of the Slicer and CTK widgets that the panel uses. `strict_qt` identifies them by their class names."""

from PySide6 import QtCore, QtUiTools, QtWidgets


def make_property(value_type, name):
    return QtCore.Property(
        value_type, lambda self: self.values.get(name), lambda self, value: self.values.update({name: value})
    )


class qMRMLSortFilterProxyModel(QtCore.QObject):
    def __init__(self, on_changed):
        super().__init__()
        self.hidden_ids, self._on_changed = [], on_changed

    def _set_hidden_ids(self, node_ids):
        self.hidden_ids = list(node_ids)
        self._on_changed()

    hiddenNodeIDs = QtCore.Property("QStringList", lambda self: self.hidden_ids, _set_hidden_ids)


class qMRMLNodeComboBox(QtWidgets.QWidget):
    """It selects the first node that is added, and another one when its node is removed."""

    currentNodeChanged = QtCore.Signal(object)
    nodeTypes = make_property("QStringList", "nodeTypes")
    showChildNodeTypes = make_property(bool, "showChildNodeTypes")
    addEnabled = make_property(bool, "addEnabled")
    removeEnabled = make_property(bool, "removeEnabled")

    def __init__(self, parent):
        super().__init__(parent)
        self.values, self._nodes, self._current = {}, [], None
        self._filter = qMRMLSortFilterProxyModel(self._update_items)
        self._combo_box = QtWidgets.QComboBox()
        layout = QtWidgets.QHBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.addWidget(self._combo_box)

    def setMRMLScene(self, scene):
        self._scene = scene
        self._tags = [
            scene.AddObserver(event, self._update_items) for event in (scene.NodeAddedEvent, scene.NodeRemovedEvent)
        ]
        self._update_items()

    def release(self):
        for tag in self._tags:
            self._scene.RemoveObserver(tag)

    def _update_items(self, *_):
        nodes = [node for node in self._scene.GetNodes() if node.GetClassName() in self.nodeTypes]
        self._nodes = [
            node for node in nodes if not node.GetHideFromEditors() and node.GetID() not in self._filter.hidden_ids
        ]
        self._combo_box.clear()
        self._combo_box.addItems([node.GetName() for node in self._nodes])
        self.setCurrentNode(self._current if self._current in self._nodes else next(iter(self._nodes), None))

    def sortFilterProxyModel(self):
        return self._filter

    def nodeCount(self):
        return len(self._nodes)

    def currentNode(self):
        return self._current

    def setCurrentNode(self, node):
        self._combo_box.setCurrentIndex(self._nodes.index(node) if node in self._nodes else -1)
        if node is not self._current:
            self._current = node
            self.currentNodeChanged.emit(node)


class ctkPathLineEdit(QtWidgets.QLineEdit):
    """When it is emptied, it emits only `validInputChanged`."""

    currentPathChanged, validInputChanged = QtCore.Signal(str), QtCore.Signal(bool)
    currentPath = QtCore.Property(str, QtWidgets.QLineEdit.text, QtWidgets.QLineEdit.setText)

    def __init__(self, parent):
        super().__init__(parent)
        self._valid = False
        self.textChanged.connect(self._on_text_changed)

    def _on_text_changed(self, text):
        if text:
            self.currentPathChanged.emit(text)
        if self._valid != bool(text):
            self._valid = bool(text)
            self.validInputChanged.emit(self._valid)


class UiLoader(QtUiTools.QUiLoader):
    def createWidget(self, class_name, parent=None, name=""):
        test_doubles = {
            "qMRMLWidget": QtWidgets.QWidget,
            "qMRMLNodeComboBox": qMRMLNodeComboBox,
            "ctkPathLineEdit": ctkPathLineEdit,
        }
        if class_name not in test_doubles:
            return super().createWidget(class_name, parent, name)
        widget = test_doubles[class_name](parent)
        widget.setObjectName(name)
        return widget
