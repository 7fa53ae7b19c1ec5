"""A pytest plugin, loaded by pyproject.toml, that uses two xdist workers for the whole suite and none for a subset."""

import pytest

WHOLE_SUITE_WORKER_COUNT = 2
"""Several tests start subprocesses, and each worker imports Slicer and torch, so more workers would gain little."""


@pytest.hookimpl(tryfirst=True)
def pytest_xdist_auto_num_workers(config):
    """Return 0 for a subset, because starting workers takes longer than most test files. `-n` overrides this."""
    test_paths = {(config.invocation_params.dir / path).resolve() for path in config.getoption("file_or_dir")}
    is_whole_suite = not test_paths or test_paths & {config.rootpath, config.rootpath / "Testing"}
    return WHOLE_SUITE_WORKER_COUNT if is_whole_suite else 0
