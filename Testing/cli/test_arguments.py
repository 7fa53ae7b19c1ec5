import re
import subprocess
import sys

import pytest
from support.corpus import REPOSITORY_ROOT


@pytest.mark.parametrize("arguments", [["--help"], ["label", "--help"]])
def test_help_does_not_import_numpy(arguments):
    command_line = [sys.executable, "-X", "importtime", "-m", "SpineLabelerLib", *arguments]
    process = subprocess.run(command_line, cwd=REPOSITORY_ROOT, capture_output=True, text=True)
    assert "label" in process.stdout
    assert "numpy" not in process.stderr


def test_help_lists_training_commands_last_in_separate_group(run_command, capfd):
    with pytest.raises(SystemExit):
        run_command("--help")
    sections = [section for section in capfd.readouterr().out.split("\n\n") if section.startswith("commands for")]
    assert [re.findall(r"^  (\w+)", section, re.MULTILINE) for section in sections] == [
        ["label", "report", "demo", "axial"],
        ["batch", "review", "correct"],
        ["train", "evaluate", "complete", "outline"],
    ]
