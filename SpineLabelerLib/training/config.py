"""The options of one training run."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from SpineLabelerLib.models.directory import ModelDirectory

FOLD_COUNT = 3
"""Each vertebra network holds out one of this many folds of the subjects."""
FINE_TUNING_STEP_COUNT = 600
FINE_TUNING_RATE_FACTOR = 0.2
"""Scales the learning rate, so that fine-tuning on a few scans does not cause catastrophic forgetting."""


@dataclass(frozen=True)
class TrainingSchedule:
    step_count: int
    max_learning_rate: float
    seed: int = 0


@dataclass(frozen=True)
class TrainingConfig:
    """The options of `spinelabeler train`, under the same names."""

    seed: int = 0
    steps: int | None = None
    """Steps for each network, or mining rounds for a sliding-window detector. None selects the method's default."""
    rate: float | None = None
    """A factor on each network's learning rate. None selects 1, or `FINE_TUNING_RATE_FACTOR` with `fine_tune`."""
    features: str = "hog"
    """The feature type of the cascade detector."""
    fine_tune: bool = False
    """Whether to initialize the networks from `model`."""
    pretrained: bool = False
    """Whether to initialize the vertebra networks from an ImageNet encoder, which is downloaded."""
    model: Path | None = None
    """The model directory to fine-tune. None selects the bundled model."""
    outlines: Path | None = None
    """The directory of the teacher's predictions, on which the shape network also trains."""
    trim_sides: bool = False
    """Whether to narrow the MR masks that are wider than bodies are on CT."""
    grades: tuple[Path, ...] = ()
    """The disc grade files for the canal network. The first defines the scale of its results."""

    @property
    def base_model(self) -> ModelDirectory:
        """The model that fine-tuning starts from."""
        return ModelDirectory.open(self.model)

    def build_schedule(self, step_count: int, learning_rate: float, seed_offset: int = 0) -> TrainingSchedule:
        """Return the schedule of a network that trains from scratch with `step_count` and `learning_rate`."""
        rate_factor = 1.0
        if self.fine_tune:
            step_count, rate_factor = FINE_TUNING_STEP_COUNT, FINE_TUNING_RATE_FACTOR
        return TrainingSchedule(
            self.steps or step_count, learning_rate * (self.rate or rate_factor), self.seed + seed_offset
        )

    def to_json(self) -> dict[str, Any]:
        """Return the `recipe` entry of the manifest and run record. It holds no paths, which are not portable."""
        return {
            "seed": self.seed,
            "steps": self.steps,
            "rate": self.rate,
            "features": self.features,
            "fine_tune": self.fine_tune,
            "pretrained": self.pretrained,
            "model": self.base_model.content_digest if self.fine_tune else None,
            "outlines": bool(self.outlines),
            "trim_sides": self.trim_sides,
            **({"grades": [path.name for path in self.grades]} if self.grades else {}),
        }
