import io

import numpy as np
from PIL import Image
from support.spines import get_centers

from SpineLabelerLib import label_spine
from SpineLabelerLib.cohort.views import render_views


def test_mr_has_no_rib_view(phantom, spine):
    assert [view.title for view, _ in render_views(spine, phantom.volume)] == ["sagittal", "coronal"]


def test_ct_rib_view_maps_points_onto_spine(ct):
    result = label_spine(ct)
    view, jpeg = render_views(result, ct)[-1]
    assert view.title == "ribs"
    pixels = np.asarray(Image.open(io.BytesIO(jpeg)))
    spine_intensity, lateral_intensity = (
        pixels[tuple((np.array(view.ras_to_pixel) @ [*ras, 1]).astype(int)[::-1])]
        for ras in get_centers(result)["L3"] + [[0, 0, 0], [80, 0, 0]]
    )
    assert spine_intensity > 60 > lateral_intensity
