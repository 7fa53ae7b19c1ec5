"""Results with box-shaped vertebral bodies, whose measurements are known exactly."""

from dataclasses import replace

import numpy as np

from SpineLabelerLib.result.spine import assign_levels
from SpineLabelerLib.spine.shape import Shape
from support.spines import list_levels, make_column


def make_box_spine(first="T10", last="S1", landmarks=("C2", "S1"), **options_by_level):
    """Return a straight spine of boxes 30 mm apart.

    Each keyword is a level, with the keyword arguments of `make_box`, or None for a body without a shape.
    """
    level_names = list_levels(first, last)
    vertebral_column = make_column(level_names, 30, landmarks)
    shapes = []
    for level, center in zip(level_names, vertebral_column.ras, strict=True):
        options = options_by_level.get(level, {})
        shapes.append(None if options is None else make_box(center, **options))
    return assign_levels(replace(vertebral_column, shapes=tuple(shapes)))


def make_box(center, heights=(22, 22, 22), anterior_mm=0, slope=0, roll=0, **shape_fields):
    """Return a shape that is 30 mm deep, with the anterior, middle and posterior `heights` in mm.

    It is tilted anteriorly downward by `slope` degrees, then to the right by `roll` degrees.
    """
    anterior, middle, posterior = np.divide(heights, 2)
    offsets = [(15, anterior), (-15, posterior), (-15, -posterior), (15, -anterior), (0, middle), (0, -middle)]
    points = center + [0, anterior_mm, 0] + np.insert(offsets, 0, 0, axis=1) @ _build_rotation(slope, roll).T
    return Shape(points[:4], points[4:], **{"in_3d": True} | shape_fields)


def _build_rotation(slope, roll):
    (cos_slope, cos_roll), (sin_slope, sin_roll) = np.cos(np.radians([slope, roll])), np.sin(np.radians([slope, roll]))
    about_right = [[1, 0, 0], [0, cos_slope, sin_slope], [0, -sin_slope, cos_slope]]
    about_anterior = [[cos_roll, 0, sin_roll], [0, 1, 0], [-sin_roll, 0, cos_roll]]
    return np.array(about_anterior) @ about_right
