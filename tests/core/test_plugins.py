"""Plugins as pip leaves them: a module, and a dist-info folder with an entry point."""

import subprocess
import sys
import warnings
from textwrap import dedent

import numpy as np
import pytest

import kernelbay
from kernelbay import BackendUnavailable, Runtime

X = np.float32([1, 2])
HEAD = """
import kernelbay
from kernelbay.ops import FLOATS, Input, operator

def marked(mark, name="marked", priority=1000, **options):
    return kernelbay.kernel("Neg", name=name, priority=priority, **options)(lambda x: 0 * x + mark)
"""


def hook(name, result):
    return f"\n@kernelbay.hookimpl\ndef kernelbay_{name}():\n    return {result}\n"


GOOD, GREEDY = hook("kernels", "[marked(7)]"), hook("kernels", "[marked(666, priority=2000)]")


@pytest.fixture
def install(tmp_path, monkeypatch):
    modules = []

    def install(package, source, name=None, requires="kernelbay>=0.1", target=None):
        site, module = tmp_path / str(len(modules)), f"plugin_{package}"
        info = site / f"{package}-1.2.dist-info"
        info.mkdir(parents=True)
        (site / f"{module}.py").write_text(HEAD + dedent(source))
        (info / "METADATA").write_text(f"Name: {package}\nVersion: 1.2\nRequires-Dist: {requires}\n")
        (info / "entry_points.txt").write_text(
            f"[kernelbay.backends]\n{name or package} = {target or module}\n"
        )
        monkeypatch.syspath_prepend(site)
        modules.append(module)
        return info

    yield install
    for module in modules:
        sys.modules.pop(module, None)


def first_use(**options):
    """A new runtime, which has run Neg twice; the first element of the result; and the warnings."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        runtime = Runtime(**options)
        results = [runtime.run("Neg", [x])[0] for x in (X, X[:1])]
    assert all(warning.category is kernelbay.KernelbayWarning for warning in caught)
    return runtime, results[0], [str(warning.message) for warning in caught]


def listed(runtime, name):
    return [(found.package, found.status) for found in runtime.backends if found.name == name]


def test_an_installed_plugin_is_used(install):
    install("good", GOOD)
    runtime, result, warned = first_use()
    assert (result, warned, runtime.registry.backend("good").version) == (7, [], "1.2")


OPERATOR = "[operator({!r}, [Input('X', FLOATS)], {})(lambda x: x)]"
BROKEN = {
    "missing import": (GREEDY + "import absent_module", "ModuleNotFoundError: No module named 'absent_m"),
    "syntax error": ("def (", "SyntaxError"),
    "exits": (GREEDY + "raise SystemExit(3)", "SystemExit: 3"),
    "exits in a hook": (hook("kernels", "__import__('sys').exit('no licence')"), "no licence"),
    "misspelt hook": (GREEDY + hook("delegate", "[]"), "did you mean 'kernelbay_delegates'"),
    "unmarked hook": ("def kernelbay_kernels(): return []", "not marked with @kernelbay.hookimpl"),
    "hook with an argument": ("@kernelbay.hookimpl\ndef kernelbay_kernels(runtime): pass", "runtime"),
    "fails halfway": (hook("kernels", "(marked(666, str(n), 2000 // n) for n in (1, 0))"), "ZeroDivision"),
    "fails in a later hook": (GREEDY + hook("perf_records", "{}['key']"), "KeyError"),
    "undecorated function": (hook("kernels", "[marked(666, priority=2000), print]"), "must return Kernel"),
    "repeated id": (hook("kernels", "[marked(1), marked(2, dtypes=['float32'])]"), "already registered"),
    "misspelt dtype": (hook("kernels", "[marked(1, dtypes=['flaot32'])]"), "did you mean 'float32'"),
    "dtypes as a string": (hook("kernels", "[marked(1, dtypes='float32')]"), "a list of names"),
    "device of another type": (hook("kernels", "[marked(1, device=None)]"), "its device must be a string"),
    "slash in a name": (hook("kernels", "[marked(1, 'a/b')]"), "without '/'"),
    "priority": (hook("kernels", "[marked(1, priority='high')]"), "priority is a number"),
    "delegate priority": (
        GREEDY + hook("delegates", "[kernelbay.Delegate('gemm', print, 'mine', priority='high')]"),
        "priority is a number",
    ),
    "record type taken": (GREEDY + hook("perf_records", "{'base': print}"), "'base' is already"),
    "record without constructor": (GREEDY + hook("perf_records", "{'mine': 3}"), "needs a constructor"),
    "operator taken": (GREEDY + hook("ops", OPERATOR.format("Add", "reference=abs")), "'Add' is already"),
    "operator without a body": (GREEDY + hook("ops", OPERATOR.format("New", "")), "needs a reference"),
    "device taken": (GREEDY + hook("devices", "[kernelbay.Device()]"), "'cpu' is already"),
}


def assert_skipped(cause):
    runtime, result, warned = first_use()
    assert result == 7
    assert len(warned) == 1 and "'bad'" in warned[0] and cause in warned[0]
    assert listed(runtime, "bad") == [("bad", "failed")]
    with pytest.raises(BackendUnavailable) as raised:
        runtime.run("Neg", [X], backend="bad")
    assert cause in str(raised.value)


@pytest.mark.parametrize(("source", "cause"), BROKEN.values(), ids=BROKEN)
def test_a_broken_plugin_is_skipped_whole_with_one_warning(install, source, cause):
    install("bad", source)
    install("good", GOOD)
    assert_skipped(cause)


def test_a_broken_entry_point_spoils_no_other(install):
    install("bad", GREEDY, target="not a module!")
    install("good", GOOD)
    (install("unrelated", "") / "entry_points.txt").write_text("[console_scripts]\nno equals sign\n")
    assert_skipped("not a module!")


def test_a_plugin_for_another_version_is_not_imported(install):
    install("bad", GREEDY, requires="Kernelbay >=99")
    install("good", GOOD, requires="kernelbay>=99; extra == 'future'")
    assert_skipped(f"needs kernelbay>=99, but kernelbay {kernelbay.__version__} is installed")
    assert "plugin_bad" not in sys.modules


def test_an_unavailable_backend_is_listed_without_a_warning(install):
    install("picky", "raise kernelbay.BackendUnavailable('needs AVX-512')")
    runtime, result, warned = first_use()
    assert (result, warned, listed(runtime, "picky")) == (-1, [], [("picky", "unavailable")])
    with pytest.raises(BackendUnavailable, match="needs AVX-512"):
        first_use(backends=["picky", "ref"])


def test_a_backend_outside_the_list_is_not_imported(install):
    install("bad", "raise SystemExit")
    runtime, result, warned = first_use(backends=["ref"])
    assert (result, warned, listed(runtime, "bad")) == (-1, [], [("bad", "disabled")])


@pytest.mark.parametrize("packages", [("one", "two"), ("two", "one")])
def test_two_packages_that_claim_one_name_are_both_refused(install, packages):
    for package in packages:
        install(package, GREEDY, name="shared")
    runtime, result, warned = first_use()
    assert (result, listed(runtime, "shared")) == (-1, [("one", "failed"), ("two", "failed")])
    assert ["one" in message and "two" in message for message in warned] == [True, True]


def test_the_reference_keeps_its_name(install):
    install("aaa", GREEDY, name="ref")
    runtime, result, warned = first_use(backends=["ref"])
    assert (result, len(warned)) == (-1, 1)
    assert listed(runtime, "ref") == [("aaa", "failed"), ("kernelbay", "ready")]


def test_one_package_twice_on_the_path_is_no_clash(install):
    install("good", GREEDY)
    install("good", GOOD)
    assert first_use()[1:] == (7, [])


def test_importing_kernelbay_imports_no_backend_and_nothing_heavy():
    script = "import sys, kernelbay; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout.split()
    assert "kernelbay" in loaded
    assert not {"kernelbay_ref", "kernelbay_numba", "numba", "onnx", "rich", "ml_dtypes"} & set(loaded)
