import logging
import os

from SpineLabelerLib.cli.terminal_output import suppress_native_stderr


def test_suppresses_native_stderr_but_prints_library_warnings(capfd):
    with suppress_native_stderr():
        os.write(2, b"A message from a decoder.\n")
        logging.getLogger("SpineLabelerLib.writers").warning("No mask for L2.")
    assert capfd.readouterr().err == "No mask for L2.\n"
