"""The `qt` module of the host. It rejects the calls that PySide6 accepts but PythonQt does not.

- Only the classes and members that `desktop_api.json` lists exist.
- A Qt property is a value, and hides the getter of the same name.
- Only properties can be assigned.
- Signals are connected by their full signature, and a slot receives as many arguments as it accepts.
- Enums are plain integers.
"""

import enum
import inspect

from PySide6 import QtCore, QtGui, QtWidgets

from host.desktop_api import CLASSES, get_members
from host.widgets import UiLoader

QT5_ONLY = {"setMargin"}
ENUM_NAMESPACES = {"Qt"}


class EnumValue(int):
    def __new__(cls, member):
        number = super().__new__(cls, member.value)
        number._member = member
        return number

    def __or__(self, other):
        return EnumValue(self._member | other._member)


def _find_desktop_class(python_class):
    """Return the name of the nearest class in `CLASSES`, or None. A test double has the name of its original."""
    return next((base.__name__ for base in python_class.__mro__ if base.__name__ in CLASSES), None)


def wrap(value):
    if isinstance(value, enum.Enum):
        return EnumValue(value)
    if _find_desktop_class(type(value)):
        return InstanceProxy(value)
    return tuple(map(wrap, value)) if isinstance(value, list) else value


def unwrap(value):
    return (
        value._object if isinstance(value, InstanceProxy) else value._member if isinstance(value, EnumValue) else value
    )


def wrap_function(function):
    return lambda *arguments: wrap(function(*map(unwrap, arguments)))


class InstanceProxy:
    def __init__(self, target):
        object.__setattr__(self, "_object", target)

    def __eq__(self, other):
        return self._object is unwrap(other)

    def __hash__(self):
        return id(self._object)

    def _has_member(self, kind, name):
        return name in get_members(_find_desktop_class(type(self._object)), kind)

    def __getattr__(self, name):
        name = {"name": "objectName", "exec_": "exec"}.get(name, name)
        if self._has_member("properties", name):
            return wrap(self._object.property(name))
        if name in QT5_ONLY or not self._has_member("methods", name):
            raise AttributeError(f"{type(self._object).__name__} has no member {name} in Slicer")
        member = getattr(self._object, name)
        if isinstance(member, QtCore.SignalInstance):
            raise AttributeError(f"connect {name} by its full signature")
        return wrap_function(member)

    def __setattr__(self, name, value):
        if not self._has_member("properties", name):
            raise AttributeError(f"{type(self._object).__name__} has no property {name}")
        if not self._object.setProperty(name, unwrap(value)):
            raise TypeError(f"{name} cannot be set to {value!r}")

    def connect(self, signature, slot):
        target = self._object
        if not self._has_member("signals", signature):
            raise ValueError(f"{type(target).__name__} has no signal {signature}")
        name, _, types = signature[:-1].partition("(")
        signal_argument_count = len(types.split(",")) if types else 0
        accepts_all = not (inspect.isfunction(slot) or inspect.ismethod(slot))
        count = (
            signal_argument_count
            if accepts_all
            else min(signal_argument_count, len(inspect.signature(slot).parameters))
        )
        adapters = (lambda: slot(), lambda a: slot(wrap(a)), lambda a, b: slot(wrap(a), wrap(b)))
        getattr(target, name).connect(adapters[count])
        return True


class QtClassProxy:
    def __init__(self, target):
        self._class = target

    def __call__(self, *arguments):
        return wrap_function(self._class)(*arguments)

    def __getattr__(self, name):
        member = getattr(self._class, name)
        if isinstance(member, enum.Enum):
            return wrap(member)
        if name not in get_members(_find_desktop_class(self._class), "methods"):
            raise AttributeError(f"{self._class.__name__} has no member {name} in Slicer")
        return wrap_function(member)


def _start_single_shot(milliseconds, function):
    """Emulate Slicer's patch, which keeps its timer, and therefore `function` and its references, until exit."""
    timer = QtCore.QTimer(QtWidgets.QApplication.instance(), singleShot=True)
    timer.timeout.connect(function)
    timer.start(milliseconds)


QUiLoader, QTimer = QtClassProxy(UiLoader), QtClassProxy(QtCore.QTimer)
QTimer.singleShot = _start_single_shot


def __getattr__(name):
    for module in (QtCore, QtGui, QtWidgets):
        if (name in CLASSES or name in ENUM_NAMESPACES) and hasattr(module, name):
            return QtClassProxy(getattr(module, name))
    raise AttributeError(name)
