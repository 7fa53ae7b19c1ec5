import json

import pytest

from SpineLabelerLib import InputError, Spine, Status
from SpineLabelerLib.result.embedded import read_embedded_result


def save_markups(spine, directory):
    spine.save(directory / "a.mrk.json")
    return directory / "a.mrk.json"


def test_points_have_lps_position_uncertainty_and_note(uncertain_spine, tmp_path):
    (markup,) = json.loads(save_markups(uncertain_spine, tmp_path).read_bytes())["markups"]
    assert (markup["coordinateSystem"], markup["coordinateUnits"]) == ("LPS", "mm")
    assert [(point["label"], point["position"], point["description"]) for point in markup["controlPoints"]] == [
        ("T12?", [-2, -12, 80], "Confidence 1.000. =A reason. Another."),
        ("T13?", [-7, -8, 51], "Confidence 0.750. Inferred. =A reason. Another."),
        ("L1?", [-12, -0.5, 20], "=wedged, 30 %\nConfidence 0.500. =A reason. Another."),
    ]
    assert [point["id"] for point in markup["controlPoints"]] == ["1", "2", "3"]
    assert not markup["locked"]
    orange = pytest.approx([1, 0.549, 0.196], abs=0.001)
    assert markup["display"] == {"sliceProjection": True, "pointLabelsVisibility": True, "selectedColor": orange}


def test_slicer_reads_points_despite_embedded_result(scene, spine, tmp_path):
    node = scene.mrml.GetNodeByID(scene.logics["Markups"].LoadMarkups(str(save_markups(spine, tmp_path))))
    assert node.GetNumberOfControlPoints() == len(spine.vertebrae)
    for index, vertebra in enumerate(spine.vertebrae):
        assert node.GetNthControlPointLabel(index) == vertebra.name
        assert tuple(node.GetNthControlPointPosition(index)) == pytest.approx(vertebra.ras)


def test_embedded_result_loads_and_can_be_corrected(spine, tmp_path):
    loaded_spine = read_embedded_result(save_markups(spine, tmp_path))
    pins = {"L2": spine.vertebrae[4].ras}
    assert loaded_spine == spine
    assert loaded_spine.with_pins(pins) == spine.with_pins(pins)


def test_result_without_spine_round_trips(tmp_path):
    assert read_embedded_result(save_markups(Spine(status=Status.NO_SPINE), tmp_path)).status == Status.NO_SPINE


EDITS = {
    "renamed": lambda document, points: points[0].update(label="T10"),
    "moved": lambda document, points: points[0].update(position=[0, 0, 0]),
    "removed": lambda document, points: points.pop(),
    "another list added": lambda document, points: document["markups"].append({"type": "Line"}),
    "saved by Slicer": lambda document, points: document.pop("spinelabelerResult"),
}


@pytest.mark.parametrize("edit", EDITS.values(), ids=EDITS)
def test_embedded_result_is_ignored_after_external_edit(spine, tmp_path, edit):
    path = save_markups(spine, tmp_path)
    document = json.loads(path.read_bytes())
    edit(document, document["markups"][0]["controlPoints"])
    path.write_text(json.dumps(document))
    assert read_embedded_result(path) is None


def test_truncated_file_error_names_the_file(spine, tmp_path):
    path = save_markups(spine, tmp_path)
    path.write_bytes(path.read_bytes()[:500])
    with pytest.raises(InputError, match=r"a\.mrk\.json: not valid JSON"):
        read_embedded_result(path)
