"""The example in docs/cohorts.md, which finds the L3 slice and plots L1's attenuation."""

import re

import numpy as np
import pytest
from support.cohorts import save_volume
from support.corpus import REPOSITORY_ROOT


def test_example_matches_voxels(run_batch, ct, copy_sample, scan_directory, output_directory, monkeypatch):
    pytest.importorskip("pandas")
    save_volume(ct, scan_directory / "ct.nii")
    copy_sample("upper", "uncertain.nii")
    run_batch()
    monkeypatch.chdir(output_directory.rename(output_directory.with_name("results")).parent)
    page = (REPOSITORY_ROOT / "docs/cohorts.md").read_text("utf-8")
    (example,) = re.findall(r"^```py\n(.*?)^```", page, re.DOTALL | re.MULTILINE)
    exec(example, variables := {})

    (l1,), (l3,) = variables["l1"].itertuples(), variables["l3"].itertuples()
    assert l3.slice == round(ct.to_ijk([l3.r, l3.a, l3.s])[2])
    points_ras = np.random.default_rng(0).uniform(-5, 5, (500, 3)) + np.array([l1.r, l1.a + 3, l1.s])
    i, j, k = ct.to_ijk(points_ras).round().astype(int).T
    assert l1.attenuation == pytest.approx(ct.voxels[k, j, i].mean(), abs=15)
    assert (output_directory.parent / "l1.png").is_file()
    assert (output_directory.parent / "l3.csv").is_file()
