def test_demo_writes_new_directory_on_each_run(run_command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for directory_name in ("spinelabeler-demo", "spinelabeler-demo-2"):
        exit_code, stdout, _ = run_command("demo")
        assert exit_code == 0
        assert "Status: confident" in stdout
        assert "\nS1 " in stdout
        file_names = {path.name for path in (tmp_path / directory_name).iterdir()}
        assert file_names == {"phantom.nii.gz", "phantom.mrk.json", "phantom.png"}
