"""The script that `run.py` passes to Slicer. It runs the desktop tests and the module's self-test, and exits."""

import os
import sys
import traceback
import unittest
from pathlib import Path

import slicer

TEST_DIRECTORY = Path(__file__).resolve().parent


class ImmediateResult(unittest.TextTestResult):
    """Prints each traceback at once, because Slicer may crash in a later test."""

    def stopTest(self, test):
        super().stopTest(test)
        for failed_test, text in (*self.errors, *self.failures):
            if failed_test is test:
                self.stream.writeln(text)
        self.stream.flush()


def iter_tests(suite):
    for item in suite:
        yield from iter_tests(item) if isinstance(item, unittest.TestSuite) else [item]


def run_tests():
    """Return whether at least one test ran, and none failed."""
    sys.path.insert(0, str(TEST_DIRECTORY.parent))
    patterns = os.environ["SPINELABELER_TEST_PATTERNS"].split() or [""]
    names = [f"desktop.{path.stem}" for path in sorted(TEST_DIRECTORY.glob("test_*.py"))]
    tests = iter_tests(unittest.defaultTestLoader.loadTestsFromNames([*names, "SpineLabeler.SpineLabelerTest"]))
    suite = unittest.TestSuite(test for test in tests if any(pattern in test.id() for pattern in patterns))
    # Slicer copies `sys.stderr` to its error log, which the tests inspect.
    result = unittest.TextTestRunner(sys.__stdout__, verbosity=2, resultclass=ImmediateResult).run(suite)
    return result.testsRun > 0 and result.wasSuccessful()


try:
    exit_code = 0 if run_tests() else 1
except Exception:  # Slicer would otherwise stay open.
    traceback.print_exc()
    exit_code = 1
slicer.mrmlScene.Clear()
slicer.util.exit(exit_code)
