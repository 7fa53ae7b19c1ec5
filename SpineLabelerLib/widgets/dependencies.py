"""The module's resource files, and the installation of onnxruntime."""

from pathlib import Path
from subprocess import CalledProcessError

import slicer.packaging
from slicer.i18n import tr as _

from SpineLabelerLib.mrml.logic import SceneLogic
from SpineLabelerLib.system.errors import SpineLabelerError

RESOURCES_DIRECTORY = Path(__file__).parents[2] / "Resources"
"""A sibling of the library, both in a checkout and in an installed extension."""


def ensure_onnxruntime() -> None:
    """Install onnxruntime if it is missing and the user agrees.

    Raises:
        SpineLabelerError: If it is still missing afterward.
    """
    if SceneLogic.is_onnxruntime_installed():
        return
    alternative = _("The detector dpm, under More, needs no installation.")
    question = _("Spine Labeler needs the Python package onnxruntime. Download it, and install it into Slicer?")
    if slicer.util.confirmOkCancelDisplay(question):  # The prompt of `pip_ensure` does not name the package.
        requirements = slicer.packaging.load_requirements(RESOURCES_DIRECTORY / "requirements.txt")
        try:
            slicer.packaging.pip_ensure(requirements, prompt_install=False, requester="SpineLabeler")
        except CalledProcessError as error:
            message = _("The installation of onnxruntime failed: pip exited with code {code}. See the error log.")
            raise SpineLabelerError(f"{message.format(code=error.returncode)} {alternative}") from error
    if not SceneLogic.is_onnxruntime_installed():
        raise SpineLabelerError(" ".join([_("The network needs onnxruntime, which is not installed."), alternative]))
