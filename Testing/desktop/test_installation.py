"""The first run, without onnxruntime. No test installs anything or uses the network."""

import os
from unittest import mock

import qt
import slicer.packaging
from desktop.driver import DesktopTestCase
from packaging.requirements import Requirement

from SpineLabelerLib.mrml.logic import SceneLogic


class InstallationTest(DesktopTestCase):
    def setUp(self):
        super().setUp()
        self.enterContext(mock.patch.object(SceneLogic, "is_onnxruntime_installed", staticmethod(lambda: False)))
        self.enterContext(mock.patch.dict(os.environ, PIP_NO_INDEX="1", PIP_DISABLE_PIP_VERSION_CHECK="1"))
        unavailable = [Requirement("onnxruntime==0.0.0")]
        self.enterContext(mock.patch.object(slicer.packaging, "load_requirements", return_value=unavailable))

    def test_prompt_names_package(self):
        self.queue_message_box_response(qt.QMessageBox.Cancel)
        self.label_sample()
        self.assertIn("onnxruntime", self.dialog_texts[0])

    def test_failed_installation_is_reported(self):
        self.expected_log_fragments += ["onnxruntime", "pip", "Package installation failed"]
        self.queue_message_box_response(qt.QMessageBox.Ok)
        self.queue_message_box_response(qt.QMessageBox.Ok)  # Slicer displays the output of pip.
        self.label_sample()
        self.save_screenshots("installation-failed")
        self.assertIn("installation of onnxruntime failed", self.status)
