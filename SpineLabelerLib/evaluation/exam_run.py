"""Label simulated exams with and without their localizers, and score the levels and the number of vertebrae."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from SpineLabelerLib.datasets.cases import Case
from SpineLabelerLib.evaluation.evaluation_run import EvaluationRun
from SpineLabelerLib.evaluation.scoring import Proportion, compute_proportion, score_result
from SpineLabelerLib.evaluation.simulated_exams import (
    COARSE,
    POOR,
    Exam,
    cut_exam,
    degrade_localizer,
    find_splice_index,
    splice_exam,
)
from SpineLabelerLib.geometry.volume import Volume
from SpineLabelerLib.readers.scans import read_scan
from SpineLabelerLib.result.spine import Spine
from SpineLabelerLib.spine.anatomy import LEVELS, TYPICAL_VARIANT, Variant
from SpineLabelerLib.system.errors import InputError
from SpineLabelerLib.system.pools import map_in_processes

NO_LOCALIZER_CONDITION = "no localizer"
LOCALIZER_CONDITIONS = {"coarse": (COARSE, 0), "moved by a level": (COARSE, 1), "poor": (POOR, 0)}
"""The localizer's quality and the patient's movement in levels, by the name of the report's row."""
EXTRA_VERTEBRA_COUNTS = (0, 0, 1, -1)
"""Half of the spliced exams have the typical number of vertebrae."""
MIN_CUT_BODY_COUNT = 13
MIN_SPLICE_BODY_COUNT = 4


class ExamScore(NamedTuple):
    is_right: bool
    """Whether every label is identified, and the variant has the true number of vertebrae."""
    has_right_levels: bool
    """The same, but a point may miss its label, as long as no labeled body gets another level."""
    is_confident: bool
    is_confident_error: bool
    """Whether it is confident, although a level is wrong or the localizer led to a wrong number of vertebrae."""
    is_count_assumed: bool
    """Whether it is confident and assumes a typical spine, as it would without the localizer, but the spine is not."""
    uses_localizer: bool


@dataclass(frozen=True)
class ExamRun:
    """The options of one evaluation of exams."""

    run: EvaluationRun
    upper_cases: Sequence[Case]
    """The MR scans from C2 down from which localizers are spliced."""

    @classmethod
    def from_cases(cls, run: EvaluationRun, cases: Sequence[Case]) -> "ExamRun":
        """Select the upper spines among `cases`. Raise `InputError` if there is none."""
        upper_cases = [case for case in cases if _is_long_scan(case) and "C2" in case.names and not _is_ct(case)]
        if not upper_cases:
            raise InputError(f"No MR scan has labels for C2 and at least {MIN_CUT_BODY_COUNT} vertebrae.")
        return cls(run, upper_cases)

    def evaluate(self, cases: Sequence[Case], jobs: int | None = None) -> dict[str, dict[str, Proportion]]:
        """Build one exam for each suitable subject of `cases`. Return the metrics by the name of the report's row."""
        scores_by_row = defaultdict(list)
        for _, future in map_in_processes(self.score_subject, group_by_subject(cases), jobs):
            for row_name, score in future.result().items():
                scores_by_row[row_name].append(score)
        return {
            row_name: {
                "right": compute_proportion(score.is_right for score in scores),
                "levels_right": compute_proportion(score.has_right_levels for score in scores),
                "confident": compute_proportion(score.is_confident for score in scores),
                "silently_wrong": compute_proportion(score.is_confident_error for score in scores),
                "count_assumed": compute_proportion(score.is_count_assumed for score in scores),
                "localizer_used": compute_proportion(score.uses_localizer for score in scores),
            }
            for row_name, scores in sorted(scores_by_row.items())
        }

    def score_subject(self, cases: tuple[Case, ...]) -> dict[str, ExamScore]:
        """Return the scores of one subject's exam by the name of the report's row. Empty if no exam can be built."""
        rng = np.random.default_rng(cases[0].seed)
        exam = self.build_exam(cases, rng)
        if exam is None:
            return {}
        labeler = self.run.load_labeler(exam.case)
        kind = "cut" if _is_long_scan(cases[0]) else "spliced"
        count = "unusual" if exam.extra_vertebra_count else "usual"
        return {
            f"{kind}, {count} count, {condition}": score_exam(exam, labeler.label(volume))
            for condition, volume in iter_conditions(exam, rng)
        }

    def build_exam(self, cases: Sequence[Case], rng: np.random.Generator) -> Exam | None:
        """Return the exam of one subject's `cases`, or None if they are neither a long scan nor a lumbar MR scan."""
        case = cases[0]
        if _is_long_scan(case):
            volume, _ = _read_case(case)
            shows_first_rib = "T1" in case.names and volume.is_hounsfield and min(volume.voxels.shape) > 1
            return cut_exam(volume, case, rng) if "C2" in case.names or shows_first_rib else None
        if "L5" not in case.names or None in case.names or len(case.names) < MIN_SPLICE_BODY_COUNT or _is_ct(case):
            return None
        extra_count = int(rng.choice(EXTRA_VERTEBRA_COUNTS))
        upper_cases = [upper for upper in self.upper_cases if find_splice_index(case, upper, extra_count)]
        if not upper_cases:
            return None
        other_contrast_case = next(other for other in reversed(cases) if other.names == case.names)
        parts = (case, other_contrast_case, upper_cases[rng.integers(len(upper_cases))])
        return splice_exam([_read_case(part) for part in parts], extra_count, rng)


def group_by_subject(cases: Sequence[Case]) -> list[tuple[Case, ...]]:
    """Return the cases of each subject that have a scan and labels."""
    cases_by_subject = defaultdict(list)
    for case in cases:
        if case.scan and case.names:
            cases_by_subject[case.subject].append(case)
    return [tuple(group) for group in cases_by_subject.values()]


def iter_conditions(exam: Exam, rng: np.random.Generator) -> Iterator[tuple[str, Volume]]:
    """Yield each condition, and the diagnostic series with that condition's localizer."""
    yield NO_LOCALIZER_CONDITION, exam.volume
    for condition, (quality, shift_levels) in LOCALIZER_CONDITIONS.items():
        localizer = degrade_localizer(exam, quality, shift_levels * int(rng.choice([-1, 1])), rng)
        yield condition, replace(exam.volume, other_series=(localizer,))


def score_exam(exam: Exam, spine: Spine) -> ExamScore:
    """Score `spine`. An extra or missing vertebra may be called thoracic or lumbar, since radiologists do either."""
    extra_count, case = exam.extra_vertebra_count, exam.case
    alternatives = [case.names]
    if extra_count and "L6" not in case.names and "T13" not in case.names:
        # The labels of a spliced exam are those of a typical spine, counted from the sacrum.
        variants = Variant(thoracic=12 + extra_count), Variant(lumbar=5 + extra_count)
        level_indices = [LEVELS.index(str(level)) + extra_count for level in case.names]
        alternatives += [tuple(variant.levels[index] for index in level_indices) for variant in variants]
    scores = [score_result(replace(case, names=names), spine) for names in alternatives]
    has_true_count = len(spine.variant.levels) - len(LEVELS) == extra_count
    uses_localizer = bool({"C2", "first rib"} & set(spine.counted_from))
    is_confident, is_misnamed = scores[0].is_confident, all(score.has_wrong_level for score in scores)
    return ExamScore(
        is_right=has_true_count and any(score.is_correct for score in scores),
        has_right_levels=has_true_count and bool(spine.vertebrae) and not is_misnamed,
        is_confident=is_confident,
        is_confident_error=is_confident and (is_misnamed or (uses_localizer and not has_true_count)),
        is_count_assumed=is_confident and not uses_localizer and spine.variant == TYPICAL_VARIANT and bool(extra_count),
        uses_localizer=uses_localizer,
    )


def _is_long_scan(case: Case) -> bool:
    return case.scan is not None and len(case.names) >= MIN_CUT_BODY_COUNT and None not in case.names


def _is_ct(case: Case) -> bool:
    return case.modality == "CT"


def _read_case(case: Case) -> tuple[Volume, Case]:
    assert case.scan
    return read_scan(case.scan), case
