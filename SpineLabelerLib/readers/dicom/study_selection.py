"""Restrict the series in a directory to those of one study."""

import os
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from SpineLabelerLib.readers.dicom.headers import DicomFrame
from SpineLabelerLib.readers.dicom.series import SCAN_MODALITIES
from SpineLabelerLib.readers.directories import describe_file
from SpineLabelerLib.system.errors import InputError

MAX_LISTED_STUDIES = 20
"""In an error message. A directory with more studies is a cohort."""

SeriesFrames = Sequence[DicomFrame]
"""The frames of one DICOM series."""


def select_study(groups: Sequence[SeriesFrames], selector: str | None) -> list[SeriesFrames]:
    """Return the series that `selector` matches, or all of them.

    Args:
        groups: The frames of each series.
        selector: A series number, UID or description; a study, as "study-2" or its UID; or both, as "study-2/4".

    Raises:
        InputError: If the result spans several patients or studies. The message lists the choices.
    """
    studies = _group_by_study(groups)
    if selector:
        studies = _filter_by_selector(studies, str(selector).strip())
    # A scanned form or a dose report is often filed as a study of its own, with no ID or with the name retyped.
    imaging_studies = {
        name: study_groups
        for name, study_groups in studies.items()
        if any(group[0].modality in SCAN_MODALITIES for group in study_groups)
    }
    imaging_studies = imaging_studies or studies
    selected = [group for study_groups in imaging_studies.values() for group in study_groups]
    if (patient_count := _count_patients(selected)) > 1:
        raise InputError(_format_refusal(f"{patient_count} patients", imaging_studies))
    if len(imaging_studies) > 1:
        raise InputError(_format_refusal(f"{len(imaging_studies)} studies", imaging_studies))
    return selected


def _group_by_study(groups: Sequence[SeriesFrames]) -> dict[str, list[SeriesFrames]]:
    """Return the series of each study by an anonymous name: "study-1" is the oldest."""
    studies = defaultdict(list)
    for group in groups:
        studies[group[0].patient, group[0].study].append(group)
    sorted_studies = sorted(
        studies.values(), key=lambda study_groups: (study_groups[0][0].study_datetime, study_groups[0][0].path)
    )
    return {f"study-{number}": study_groups for number, study_groups in enumerate(sorted_studies, 1)}


def _filter_by_selector(studies: dict[str, list[SeriesFrames]], selector: str) -> dict[str, list[SeriesFrames]]:
    study, _, series = selector.partition("/")
    selected_studies = {
        name: study_groups
        for name, study_groups in studies.items()
        if study and study.casefold() in (name, study_groups[0][0].study)
    }
    if not selected_studies:
        selected_studies, series = studies, selector
    if not series:
        return selected_studies
    matches = {
        name: [group for group in study_groups if _has_name(group, series)]
        for name, study_groups in selected_studies.items()
    }
    if not any(matches.values()):
        choices = {
            f"{group[0].series_number} {group[0].description!r}"
            for study_groups in selected_studies.values()
            for group in study_groups
        }
        raise InputError(f"there is no series {series!r}. It holds: {', '.join(sorted(choices))}.")
    return {name: study_groups for name, study_groups in matches.items() if study_groups}


def _has_name(group: SeriesFrames, name: str) -> bool:
    first = group[0]
    return name.casefold() in (first.series_number, first.description.casefold()) or any(
        frame.series == name for frame in group
    )


def _count_patients(groups: Sequence[SeriesFrames]) -> int:
    """Count patients by ID. De-identifiers may reuse one ID, so names with no common word also count separately."""
    name_words_by_patient: dict[str, frozenset[str]] = {}
    conflicting_names = set()
    for frame in (frame for group in groups for frame in group):
        words = frame.name_words if frame.modality in SCAN_MODALITIES else frozenset()
        known_words = name_words_by_patient[frame.patient] = name_words_by_patient.get(frame.patient) or words
        if words and words.isdisjoint(known_words):
            conflicting_names.add(words)
    return len(name_words_by_patient) + len(conflicting_names)


def _format_refusal(count_text: str, studies: dict[str, list[SeriesFrames]]) -> str:
    """Return an error message with one example file per study. It may be logged, so it has no name or date."""
    summary = f"it holds images of {count_text}, which are never mixed."
    if len(studies) == 1:
        return f"{summary} Put each patient's files in a folder of their own."
    examples = {name: study_groups[0][0] for name, study_groups in studies.items()}
    root = Path(os.path.commonpath([frame.path.parent for frame in examples.values()]))
    choices = [
        f"{name} ({frame.modality}, with "
        f"{describe_file(frame.path, 'the file ' + frame.path.relative_to(root).as_posix())})"
        for name, frame in list(examples.items())[:MAX_LISTED_STUDIES]
    ]
    continuation = " and so on" if len(studies) > MAX_LISTED_STUDIES else ""
    return (
        f"{summary} Choose one with --series. From the oldest, they are {', '.join(choices)}{continuation}. "
        f"For one series, add its number, as in {next(iter(studies))}/NUMBER. To label all, use `spinelabeler batch`."
    )
