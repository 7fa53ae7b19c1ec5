"""The test host must not allow anything that the real application lacks."""

import unittest

import ctk
import qt
import slicer
from host.desktop_api import CLASSES, get_members


def get_real_class(class_name):
    """Return the class, or for the application its only instance."""
    if class_name == "qSlicerApplication":
        return slicer.app
    return getattr({"Q": qt, "c": ctk, "q": slicer}[class_name[0]], class_name)


class HostApiTest(unittest.TestCase):
    def test_listed_members_exist(self):
        for class_name in CLASSES:
            with self.subTest(class_name):
                listed_members = get_members(class_name, "properties") | get_members(class_name, "methods")
                self.assertEqual(listed_members - set(dir(get_real_class(class_name))), frozenset())
