import json
from pathlib import Path

import pytest

from SpineLabelerLib.cli.arguments import build_parser
from SpineLabelerLib.training.config import TrainingConfig


@pytest.mark.parametrize(
    ("config", "step_count", "learning_rate"),
    [
        (TrainingConfig(), 9000, 1.0),
        (TrainingConfig(fine_tune=True), 600, 0.2),
        (TrainingConfig(fine_tune=True, steps=50, rate=0.5), 50, 0.5),
    ],
)
def test_fine_tuning_defaults_to_fewer_steps_and_lower_rate(config, step_count, learning_rate):
    schedule = config.build_schedule(9000, 1.0)
    assert (schedule.step_count, schedule.max_learning_rate) == (step_count, learning_rate)


def test_serialization_keeps_stored_keys_and_omits_paths():
    assert json.dumps(TrainingConfig(seed=3, steps=50, outlines=Path("outlines"), trim_sides=True).to_json()) == (
        '{"seed": 3, "steps": 50, "rate": null, "features": "hog", "fine_tune": false, "pretrained": false, '
        '"model": null, "outlines": true, "trim_sides": true}'
    )


@pytest.mark.parametrize("rate", ["0", "2", "nan", "fast"])
def test_invalid_rate_is_rejected(capsys, rate):
    with pytest.raises(SystemExit):
        build_parser().parse_args(["train", ".", "--rate", rate])
    assert "argument --rate" in capsys.readouterr().err
