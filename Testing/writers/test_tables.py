from dataclasses import replace

from SpineLabelerLib import Status


def read_lines(path):
    return path.read_text("utf-8-sig").splitlines()


def test_vertebra_table_has_ras_uncertainty_and_escaped_text(uncertain_spine, tmp_path):
    uncertain_spine.save(tmp_path / "a.csv")
    expected_starts = [
        "name,r,a,s,units,confidence,inferred,status,reasons,note,findings,unmeasured",
        "T12?,2.0,12.0,80.0,mm,0.9999,False,uncertain,'=A reason. Another.,,",
        "T13?,7.0,8.0,51.0,mm,0.75,True,uncertain,'=A reason. Another.,,",
        "L1?,12.0,0.5,20.0,mm,0.5,False,uncertain,'=A reason. Another.,\"'=wedged, 30 %\",",
    ]
    lines = read_lines(tmp_path / "a.csv")
    assert [line[: len(start)] for line, start in zip(lines, expected_starts, strict=True)] == expected_starts


def test_slice_table_lists_slices_of_scan(point_spine, small_volume, tmp_path):
    point_spine.save(tmp_path / "a.slices.csv", scan=small_volume)
    header, *rows = read_lines(tmp_path / "a.slices.csv")
    assert (header, len(rows), rows[0]) == ("slice,level,central", 30, "0,,False")
    assert [row for row in rows if row.endswith("True")] == ["5,T12,True", "12,T13,True", "20,L1,True"]


def test_measurement_table_has_one_row_per_measurement(shaped_spine, tmp_path):
    l4, *other_vertebrae = shaped_spine.vertebrae
    spine = replace(shaped_spine, status=Status.UNCERTAIN, vertebrae=(replace(l4, certain=False), *other_vertebrae))
    spine.save(tmp_path / "a.measurements.csv")
    header, *rows = read_lines(tmp_path / "a.measurements.csv")
    assert header == "name,level,value,unit,ends,certain,note,findings,unmeasured,contrast_status,tube_voltage_kv"
    assert len(rows) == len(spine.measurements) + len(spine.unmeasured)
    expected = [
        "middle_height,L4?,23.0,mm,,False,,,,unknown,",
        "anterior_height,L5,24.0,mm,,True,,,,unknown,",
        "sacral_slope,,0.0,degrees,S1,True,,,,unknown,",
    ]
    assert set(expected) <= set(rows)


def test_report_is_plain_text(shaped_spine, tmp_path):
    shaped_spine.save(tmp_path / "a.txt")
    assert (tmp_path / "a.txt").read_text("utf-8") == shaped_spine.report() + "\n"


def test_values_are_rounded_to_two_decimals(shaped_spine, tmp_path):
    l4 = shaped_spine.vertebrae[0]
    taller_shape = replace(l4.shape, middles=[(7, 4, 91.236), (7, 4, 68)])
    spine = replace(shaped_spine, vertebrae=(replace(l4, ras=(1.236, 0, 80), shape=taller_shape),), discs=())
    for name, row in (("a.csv", "L4,1.24,0,80,"), ("a.measurements.csv", "middle_height,L4,23.24,")):
        spine.save(tmp_path / name)
        assert row in (tmp_path / name).read_text("utf-8")
