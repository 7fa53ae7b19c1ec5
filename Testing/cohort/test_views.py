"""The stored views, and the thumbnails that are rendered from them."""

import io

import numpy as np
from PIL import Image
from support import dicom
from support.cohorts import get_result_path, load_result, read_summary
from support.scans import crop_volume

from SpineLabelerLib import Volume
from SpineLabelerLib.cohort.reports.thumbnails import compute_markers
from SpineLabelerLib.cohort.views import render_views
from SpineLabelerLib.result.corrections import transform_spine
from SpineLabelerLib.writers.palette import UNCERTAIN_COLOR


def measure_marker_errors_mm(spine, volume, offset_mm):
    """Render a blob at `offset_mm` from a vertebra's center. Return its (x, y) offset from the marker in each view."""
    index = len(spine.vertebrae) // 2
    grid_ras = volume.to_ras(np.indices(volume.voxels.shape).T[..., ::-1]).transpose(2, 1, 0, 3)
    blob = np.exp(-np.sum((grid_ras - spine.vertebrae[index].ras - offset_mm) ** 2, -1) / 72)
    errors_mm = []
    for view, jpeg in render_views(spine, Volume((1000 * blob).astype(np.int16), volume.ijk_to_ras)):
        pixels = np.asarray(Image.open(io.BytesIO(jpeg)))
        y, x = np.argwhere(pixels > 0.6 * pixels.max()).mean(0) + 0.5
        marker = compute_markers(view, transform_spine(spine, lambda points: points + offset_mm))[index]
        errors_mm.append(np.array([x - marker.x, y - marker.y]) / np.linalg.norm(view.ras_to_pixel[1][:3]))
    return errors_mm


def has_uncertainty_color(batch_path):
    pixels = np.asarray(Image.open(batch_path / read_summary(batch_path)["a.nii"]["picture"]), int)
    return (np.abs(pixels - UNCERTAIN_COLOR).max(-1) < 30).sum() > 50


def test_places_marker_on_body_in_each_view(spine, phantom):
    sagittal_error_mm, coronal_error_mm = measure_marker_errors_mm(spine, phantom.volume, [0, 0, 0])
    assert np.abs([sagittal_error_mm, coronal_error_mm]).max() < 0.7


def test_coronal_marker_follows_lateral_offset(spine, phantom):
    _, coronal_error_mm = measure_marker_errors_mm(spine, phantom.volume, [8, 0, 0])
    assert np.abs(coronal_error_mm).max() < 0.7


def test_coronal_view_shows_patient_right_on_left(spine, phantom):
    _, (coronal_view, _) = render_views(spine, phantom.volume)
    assert coronal_view.ras_to_pixel[0][0] < 0


def test_renders_same_view_for_ct_with_stored_offset(run_batch, scan_directory, output_directory, ct):
    slab = crop_volume(ct, k=slice(20, 30))
    for offset_hu in (0, 1024):
        volume = Volume(slab.voxels.clip(-1024) + offset_hu, slab.ijk_to_ras)
        dicom.write_series(
            scan_directory / str(offset_hu), dicom.build_datasets(volume, modality="CT", study=offset_hu)
        )
    run_batch()
    first_jpeg, second_jpeg = (path.read_bytes() for path in output_directory.glob("views/*-sagittal.jpg"))
    assert first_jpeg == second_jpeg


def test_updates_thumbnail_after_result_is_saved_from_python(run_batch, call_counts, copy_sample, output_directory):
    copy_sample("upper", "a.nii")
    run_batch()
    assert has_uncertainty_color(output_directory)
    load_result(output_directory, "a.nii").confirm().save(get_result_path(output_directory, "a.nii"), overwrite=True)
    run_batch()
    assert not has_uncertainty_color(output_directory)
    assert not call_counts
