import re
import sys
from types import SimpleNamespace

import slicer
from support.corpus import REPOSITORY_ROOT

from SpineLabelerLib import Spine
from SpineLabelerLib.mrml.volumes import add_volume_node


def test_documented_console_examples_run(application, scene, phantom, tmp_path, monkeypatch):
    """The DICOM database and its loader are stubs with the desktop's method names."""
    add_volume_node(scene.mrml, phantom.volume, "SpinePhantom")
    database = SimpleNamespace(
        patients=lambda: ["1"], studiesForPatient=lambda _: ["2"], seriesForStudy=lambda _: ["3", "4"]
    )

    def load_series(uids):
        return [add_volume_node(scene.mrml, phantom.volume, uids[0]).GetID()]

    dicom_utils = SimpleNamespace(loadSeriesByUID=load_series)
    monkeypatch.setattr(slicer, "dicomDatabase", database, raising=False)
    monkeypatch.setitem(sys.modules, "DICOMLib", SimpleNamespace(DICOMUtils=dicom_utils))
    monkeypatch.setitem(sys.modules, "SpineLabeler", application.module)
    monkeypatch.setenv("HOME", str(tmp_path))
    namespace, page = {"slicer": slicer}, (REPOSITORY_ROOT / "docs" / "slicer-console.md").read_text("utf-8")
    for code_block in re.findall(r"```python\n(.*?)```", page, re.DOTALL):
        exec(code_block, namespace)
    assert [Spine.load(path).status for path in tmp_path.glob("spines/*.json")] == ["confident"] * 2
