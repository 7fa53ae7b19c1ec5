"""Run every axial method on labeled slices, including each of the paper's EVD variants."""

from collections.abc import Callable, Sequence
from functools import partial

from tqdm import tqdm

from SpineLabelerLib.axial.evd import EvdModel, EvdOptions
from SpineLabelerLib.axial.finding import AxialFinding
from SpineLabelerLib.axial.slices import AxialSlice
from SpineLabelerLib.datasets.axial_cases import iter_axial_cases
from SpineLabelerLib.datasets.cases import Case
from SpineLabelerLib.evaluation.axial_scoring import AxialScore, score_axial
from SpineLabelerLib.models.directory import ModelDirectory
from SpineLabelerLib.pipeline import load_axial_detector
from SpineLabelerLib.system.constants import DESCRIPTORS
from SpineLabelerLib.system.errors import InputError

EVD_VARIANTS = {
    **{f"evd, {descriptor}": EvdOptions(descriptor) for descriptor in DESCRIPTORS},
    "evd, no refinement": EvdOptions(refine=False),
    "vd": EvdOptions().as_vd(),
    **{f"evd, lambda {pixels}": EvdOptions(min_candidate_distance=pixels) for pixels in (5, 10, 20, 40)},
    **{f"evd, eta {count}": EvdOptions(candidate_count=count) for count in (1, 3, 10, 30)},
}
"""Keyed by the name of the report's row."""


def evaluate_axial_methods(cases: Sequence[Case], model_directory: ModelDirectory) -> dict[str, list[AxialScore]]:
    """Return the scores of every axial slice of `cases`, for each method in `model_directory`.

    Raises:
        InputError: If `cases` contains no labeled CT in Hounsfield units.
    """
    detectors: dict[str, Callable[[AxialSlice], AxialFinding | None]] = {}
    if "axial-network" in model_directory.read_methods():
        detectors["network"] = load_axial_detector(model_directory, "network")
    if "evd" in model_directory.read_methods() or not detectors:
        evd = EvdModel.load(model_directory)
        detectors |= {name: partial(evd.detect, options=options) for name, options in EVD_VARIANTS.items()}
    slice_cases = list(iter_axial_cases(cases))
    if not slice_cases:
        raise InputError("There are no labelled CT slices or volumes in Hounsfield units to score.")
    return {
        method: [score_axial(case, detect(case.scan)) for case in slice_cases]
        for method, detect in tqdm(detectors.items(), unit="method")
    }
