import os
import signal

import pytest

# As in a study's trials. On networks this small more threads only wait for each other, for minutes on a busy machine.
os.environ["OMP_NUM_THREADS"] = "1"
# A shell's background job ignores SIGINT, and so would every process that the tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session", autouse=True)
def isolate_cache(tmp_path_factory):
    """Tests never touch the user's cache. Processes that they start inherit this one."""
    os.environ["BMCOUNT_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True)
def restore_registries():
    """A component that one test registers must not reach the next one: every registered metric is computed."""
    from trainable import registry

    registries = [value for value in vars(registry).values() if isinstance(value, registry.Registry)]
    names = [set(components) for components in registries]
    yield
    for components, initial_names in zip(registries, names, strict=True):
        for name in set(components) - initial_names:
            if components.get_module(name).startswith(("tests.", "bmcount_plugin_", "study_test_")):
                components.remove(name)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    """In CI only a GPU test may skip: a missing reference file or server would otherwise pass unnoticed."""
    report = yield
    if report.skipped and os.environ.get("BMCOUNT_FORBID_SKIPS") and not item.get_closest_marker("gpu"):
        report.outcome, report.longrepr = "failed", f"Skipped although BMCOUNT_FORBID_SKIPS is set: {report.longrepr}"
    return report
