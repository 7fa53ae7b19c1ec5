from SpineLabelerLib.spine.candidates import Calibration

STORED_CALIBRATION = {
    "level_weight": 0.1,
    "anchor_weight": 0.2,
    "shape_weight": 0.3,
    "upper_weight": 0.4,
    "confident_from": 0.5,
    "clear_from": 0.6,
    "spine_from": 0.7,
}


def test_calibration_parses_each_stored_key():
    assert Calibration.from_dict(STORED_CALIBRATION) == Calibration(0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7)


def test_calibration_round_trips_stored_keys():
    assert Calibration.from_dict(STORED_CALIBRATION).to_dict() == STORED_CALIBRATION


def test_missing_calibration_keys_take_defaults():
    assert Calibration.from_dict({"level_weight": 0.1}) == Calibration(level_weight=0.1)
