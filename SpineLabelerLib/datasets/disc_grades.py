"""Read radiologists' disc grades, which are stored by subject and disc."""

import json
from pathlib import Path

from SpineLabelerLib.spine.disc_assessment import PFIRRMANN_GRADES
from SpineLabelerLib.system.errors import InputError, prefix_errors_with_path

DiscGrades = dict[str, float]
"""One disc's grades by name, such as `pfirrmann_grade` (1 to 5) or `disc_herniation` (0 or 1)."""
GradeTable = dict[str, dict[str, DiscGrades]]
"""Grades by subject, and then by disc level, such as "L4-L5"."""

PFIRRMANN_KEY, HERNIATION_KEY, BULGE_KEY, CONTOUR_KEY = (
    "pfirrmann_grade",
    "disc_herniation",
    "disc_bulging",
    "disc_contour",
)
GRADES_BY_CONTOUR: dict[str, DiscGrades] = {
    "normal": {HERNIATION_KEY: 0, BULGE_KEY: 0},
    "schmorl_node": {HERNIATION_KEY: 0},
    "bulge": {HERNIATION_KEY: 0, BULGE_KEY: 1},
    "protrusion": {HERNIATION_KEY: 1},
    "extrusion": {HERNIATION_KEY: 1},
}


def read_grade_table(path: Path) -> GradeTable:
    """Read the `subjects` of a grade file.

    Raises:
        InputError: If the file cannot be read, or a grade is out of range.
    """
    with prefix_errors_with_path(path):
        try:
            subjects = json.loads(path.read_bytes())["subjects"]
            return {
                subject: {level: parse_disc_grades(grades) for level, grades in discs.items()}
                for subject, discs in subjects.items()
            }
        except InputError:
            raise
        except (OSError, LookupError, TypeError, ValueError, AttributeError) as error:
            raise InputError(f"not a valid grade file ({type(error).__name__}: {error}).") from None


def parse_disc_grades(entry: dict[str, float | str]) -> DiscGrades:
    """Validate one disc's grades, and convert its `disc_contour` to herniation and bulge grades."""
    grades = {key: float(value) for key, value in entry.items() if key != CONTOUR_KEY}
    if CONTOUR_KEY in entry:
        grades |= GRADES_BY_CONTOUR[str(entry[CONTOUR_KEY])]
    for key, allowed_values in ((PFIRRMANN_KEY, PFIRRMANN_GRADES), (HERNIATION_KEY, (0, 1)), (BULGE_KEY, (0, 1))):
        if key in grades and grades[key] not in allowed_values:
            raise InputError(f"{key} is {grades[key]:g}; expected one of {allowed_values}.")
    return grades
