"""Run the desktop tests in the 3D Slicer whose launcher SPINELABELER_SLICER names. They need a display."""

import argparse
import os
import subprocess
import sys
from pathlib import Path

TEST_DIRECTORY = Path(__file__).resolve().parent
TIMEOUT_SECONDS = 900


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="*", help="run only the tests whose full name contains one of these")
    parser.add_argument("--screenshots", type=Path, metavar="DIRECTORY", help="save each step, in both styles")
    arguments = parser.parse_args()
    if not (launcher := os.environ.get("SPINELABELER_SLICER")):
        parser.error("set SPINELABELER_SLICER to the path of the Slicer launcher")
    environment = os.environ | {
        "SLICER_BACKGROUND_THREAD_PRIORITY": "0",  # On Linux, the default gives the whole process the lowest priority.
        "SPINELABELER_TEST_PATTERNS": " ".join(arguments.pattern),
        "SPINELABELER_SCREENSHOTS": str(arguments.screenshots.resolve()) if arguments.screenshots else "",
    }
    # `--testing` is not used, because it suppresses the dialogs, the error log and the installation of packages.
    command = [launcher, "--no-splash", "--disable-settings", "--ignore-slicerrc"]
    command += ["--additional-module-path", str(TEST_DIRECTORY.parents[1] / "SpineLabeler")]
    command += ["--python-script", str(TEST_DIRECTORY / "run_in_slicer.py")]
    return subprocess.run(command, env=environment, timeout=TIMEOUT_SECONDS, check=False).returncode


if __name__ == "__main__":
    sys.exit(main())
