"""A BIDS dataset as input, and BIDS derivatives as output."""

import csv
import json
import os
import subprocess
from importlib.resources import files

import numpy as np
import pytest
from deno import find_deno_bin
from support.cohorts import load_result, read_summary

from SpineLabelerLib import read_scan
from SpineLabelerLib.cohort import bids
from SpineLabelerLib.cohort.bids import build_derivative_name
from SpineLabelerLib.writers.formats import FORMATS

SCAN_NAMES = [
    f"sub-01/anat/sub-01_{name}.nii"
    for name in ("T1w", "acq-fast_run-1_T2w", "flip-1_mt-on_MTS", "flip-1_mt-off_MTS", "inv-1_MP2RAGE")
]


def run_validator(dataset_path):
    """Return the (code, location) of each error that the BIDS validator reports. It gets no network permission."""
    script_path = files("bids_validator_deno") / "bids-validator.js"
    permissions = ["--allow-read", "--allow-env", "--allow-sys", "--allow-run=git", "--no-prompt"]
    arguments = [find_deno_bin(), "run", *permissions, script_path, dataset_path, "--format", "json"]
    process = subprocess.run(arguments, capture_output=True, text=True, env=os.environ | {"DENO_NO_UPDATE_CHECK": "1"})
    assert process.stdout, process.stderr
    issues = json.loads(process.stdout)["issues"]["issues"]
    return [(issue["code"], issue.get("location")) for issue in issues if issue["severity"] == "error"]


@pytest.fixture(autouse=True)
def write_dataset_description(scan_directory):
    (scan_directory / "dataset_description.json").write_text('{"Name": "Synthetic", "BIDSVersion": "1.9.0"}')


def test_writes_derivative_dataset(run_batch, copy_sample, output_directory):
    for bids_suffix in ("T1w", "T2w"):
        copy_sample("lumbar", f"sub-01/ses-a/anat/sub-01_ses-a_{bids_suffix}.nii")
    run_batch("--write", ".nii.gz")
    assert sorted(path.name for path in (output_directory / "sub-01/ses-a/anat").iterdir()) == [
        "sub-01_ses-a_desc-T1wCentres_dseg.nii.gz",
        "sub-01_ses-a_desc-T1w_vertebrae.mrk.json",
        "sub-01_ses-a_desc-T2wCentres_dseg.nii.gz",
        "sub-01_ses-a_desc-T2w_vertebrae.mrk.json",
    ]
    description = json.loads((output_directory / "dataset_description.json").read_bytes())
    assert description["DatasetType"] == "derivative"
    assert description["GeneratedBy"][0]["Name"] == "SpineLabeler"
    assert {(row["participant_id"], row["session_id"]) for row in read_summary(output_directory).values()} == {
        ("sub-01", "ses-a")
    }


@pytest.mark.parametrize("suffix", ["_discs.nii.gz", "_seg.nii.gz", ".measurements.csv"])
def test_writes_derivative_in_requested_format(run_batch, copy_sample, output_directory, tmp_path, suffix):
    scan_path = copy_sample("lumbar", scan_name := "sub-01/anat/sub-01_T2w.nii")
    run_batch("--write", suffix)
    load_result(output_directory, scan_name).save(expected_path := tmp_path / f"expected{suffix}", scan=scan_path)
    assert (
        output_directory / read_summary(output_directory)[scan_name][f"output{suffix}"]
    ).read_bytes() == expected_path.read_bytes()


def test_builds_unique_name_for_each_format():
    names = {build_derivative_name("sub-1/anat/sub-1_T2w.nii", output_format.suffix) for output_format in FORMATS}
    assert len(names) == len(FORMATS)


def test_validator_accepts_derivative_dataset(run_batch, copy_sample, output_directory):
    for scan_name in SCAN_NAMES:
        copy_sample("lumbar", scan_name)
    suffixes = ("_seg.nii.gz", "_discs.nii.gz", ".nii.gz", "_ctd.json", ".measurements.csv", ".seg.nrrd")
    run_batch(*(f"--write={suffix}" for suffix in suffixes))
    assert len(list(output_directory.glob("sub-01/anat/*Seg_dseg.nii.gz"))) == len(SCAN_NAMES)
    assert run_validator(output_directory) == []


def test_rerun_replaces_derivative_with_invalid_name(run_batch, copy_sample, output_directory, monkeypatch):
    copy_sample("lumbar", "sub-01/anat/sub-01_inv-1_MP2RAGE.nii")
    with monkeypatch.context() as patch:
        patch.setattr(bids, "DSEG_ENTITIES", (*bids.DSEG_ENTITIES, "inv"))  # as release 0.2.0 named it
        run_batch("--write", ".nii.gz")
    assert run_validator(output_directory) != []
    run_batch()
    assert [path.name for path in output_directory.rglob("*.nii.gz")] == ["sub-01_desc-Inv1MP2RAGECentres_dseg.nii.gz"]


@pytest.mark.parametrize(
    ("suffix", "description", "expected_last_label"),
    [
        ("_seg.nii.gz", "T2wSeg", "L5"),
        (".nii.gz", "T2wCentres", "L5"),
        ("_discs.nii.gz", "T2wDiscs", "Disc above vertebra 24 from the top"),
    ],
)
def test_lookup_table_defines_every_value(
    run_batch, copy_sample, output_directory, suffix, description, expected_last_label
):
    copy_sample("lumbar", "sub-01/anat/sub-01_T2w.nii")
    run_batch("--write", suffix)
    with (output_directory / f"desc-{description}_dseg.tsv").open(encoding="utf-8", newline="") as file:
        labels = {int(row["index"]): row["name"] for row in csv.DictReader(file, delimiter="\t")}
    values = set(
        np.unique(read_scan(output_directory / f"sub-01/anat/sub-01_desc-{description}_dseg.nii.gz").voxels)
    ) - {0}
    assert 24 in values
    assert values <= labels.keys()
    assert labels[24] == expected_last_label


def test_disc_masks_have_valid_name_and_own_lookup_table(run_batch, copy_sample, output_directory):
    copy_sample("lumbar", "sub-01/anat/sub-01_T2w.nii")
    run_batch("--write", "_seg.nii.gz", "--write", ".stl", "--structure", "discs")
    assert run_validator(output_directory) == []
    assert "23\tDisc below L4\n" in (output_directory / "desc-T2wDiscsSeg_dseg.tsv").read_text("utf-8")
