"""Whatever a tuning finds reads back, and nothing that was stored is lost."""

import json
import os
import signal
import sqlite3
import threading
import time
import warnings
from contextlib import closing, contextmanager
from dataclasses import dataclass
from enum import Enum
from typing import Any

import msgspec
import numpy as np
import pytest

import kernelbay
from full_disk import no_room
from kernelbay.devices.device import HOST
from kernelbay.records import store as store_module
from kernelbay.records.exchange import from_document, to_document
from onnx_helpers import parse
from tuning.rivals import RIVALS, Clock, adder, plugin

pytestmark = pytest.mark.filterwarnings("error::kernelbay.KernelbayWarning")

X = np.arange(12, dtype=np.float32)
SHORT = X[:3]
ADD_MODEL = "g (float[n] x) => (float[n] y) { y = Add(x, x) }"


def winner(runtime, x=X):
    return runtime.explain("Add", [x, x]).chosen.backend


def execute(path, statement, *parameters):
    with closing(sqlite3.connect(path)) as connection, connection:
        return connection.execute(statement, parameters).fetchall()


@pytest.fixture
def store(start):
    """A store that holds one tuning, which "b" has won."""
    runtime = start(**RIVALS)
    runtime.tune("Add", [X, X])
    return runtime.dispatcher.records.store


def returning(value):
    return lambda a, b: np.full_like(a, value)


def raising(error):
    def compute(a, b):
        raise error

    return compute


@pytest.mark.parametrize(
    "compute",
    [
        returning(1e30),
        returning(np.finfo(np.float32).min),
        returning(np.inf),
        returning(np.nan),
        raising(OSError("no file \udcff\0\n'\"é😀")),
        raising(kernelbay.ShapeError("")),
    ],
)
def test_any_fault_reads_back_and_keeps_the_kernel_excluded(start, store, compute):
    plugins = RIVALS | {"wrong": plugin(adder("wrong", 1e-6, compute, priority=99))}
    assert "wrong" in str(start(**plugins).tune("Add", [SHORT, SHORT]))

    later = start(**plugins)
    assert winner(later, np.ones(999, np.float32)) == "a"
    assert "known to be wrong" in str(later.explain("Add", [X, X]))
    results, unreadable = store.contents()
    assert (len(results), unreadable) == (2, [])
    document = to_document(results)
    json.loads(document, parse_constant=pytest.fail)
    assert from_document(document.encode()) == results


@dataclass(frozen=True)
class Setting(kernelbay.PerfRecord):
    value: Any


class WrongByDefault(kernelbay.Kernel):
    """Proposes `value`, with which it is wrong, and then "right"."""

    op, name, dtypes = "Add", "settable", ("float32",)

    def __init__(self, value):
        self.value = value

    def configs(self, call, context):
        return [Setting(self.value, seconds=float("nan")), Setting("right")]

    def prepare(self, call, record, context):
        return record.value is self.value

    def run(self, is_wrong, inputs, outputs, context):
        Clock.claimed += 1e-4
        outputs[0][...] = 1e30 if is_wrong else np.add(*inputs)


@pytest.mark.parametrize(
    "value",
    [float("nan"), -1e300, 2**200, "\udcff\0", {"type": None}, b"bytes", Enum("Mode", "FAST").FAST, X],
    ids=lambda value: type(value).__name__,
)
def test_faulty_settings_stay_excluded_whatever_their_fields_hold(start, value):
    backend = plugin(WrongByDefault(value), perf_records={"setting": Setting})
    start(a=backend).tune("Add", [X, X])
    later = start(a=backend)
    for x in (X, SHORT):
        assert later.explain("Add", [x, x]).chosen.record.value == "right"
        np.testing.assert_array_equal(later.run("Add", [x, x]), 2 * x)


def test_a_clock_that_gives_numpy_scalars_is_stored(start, monkeypatch):
    monkeypatch.setattr(HOST, "time", lambda work: np.float32(Clock.time(work)))
    start(**RIVALS).tune("Add", [X, X])
    assert winner(start(**RIVALS)) == "b"


def test_a_new_tuning_replaces_one_that_is_dated_in_the_future(start, store):
    [result] = store.read()
    store.merge([msgspec.structs.replace(result, created=result.created + 1e6)])
    slower_now = RIVALS | {"b": plugin(adder("quick", 9e-4))}
    start(**slower_now).tune("Add", [X, X])
    assert winner(start(**slower_now)) == "a"
    assert len(store.read()) == 1


def test_what_would_not_read_back_is_not_written(store):
    [result] = store.read()
    with pytest.raises(kernelbay.ArgumentError, match="created"):
        store.merge([msgspec.structs.replace(result, created=float("inf"))])
    assert store.contents() == ([result], [])


@pytest.mark.parametrize(
    "body",
    [
        "NULL",
        "7",
        "'{'",
        "CAST(x'ff00fe' AS TEXT)",
        "printf('%.*c', 100000, '[')",
        "replace(body, '\"threads\": 2', '\"threads\": -1')",
        'replace(body, \'"threads"\', \'"from_a_later_release": 1, "threads"\')',
    ],
)
def test_a_bad_row_costs_only_that_row_and_is_kept(start, store, body):
    execute(store.path, f"INSERT INTO findings_v1 SELECT 'bad', 'whenever', {body} FROM findings_v1")
    bad_row = "SELECT CAST(body AS BLOB) FROM findings_v1 WHERE id = 'bad'"
    before = execute(store.path, bad_row)
    assert winner(start(**RIVALS)) == "b"
    for x in (X, SHORT):
        start(**RIVALS).tune("Add", [x, x])
    results, unreadable = store.contents()
    assert (len(results), len(unreadable)) == (2, 1)
    assert execute(store.path, bad_row) == before


def test_importing_a_backup_restores_a_damaged_row(store):
    backup = store.read()
    execute(store.path, "UPDATE findings_v1 SET body = substr(body, 2)")
    assert store.merge(backup) == 1
    assert store.read() == backup


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"not a database" * 99,
        lambda data: data[:5000],
        lambda data: data.replace(b"CREATE TABLE", b"CREATE \xffABLE"),
    ],
)
def test_a_corrupt_store_is_set_aside_with_one_warning(start, store, damage):
    damaged = damage(store.path.read_bytes())
    store.path.write_bytes(damaged)
    with pytest.warns(kernelbay.KernelbayWarning, match="set aside") as caught:
        start(**RIVALS).tune("Add", [X, X])
        assert winner(start(**RIVALS)) == "b"
    assert len(caught) == 1
    assert [aside.read_bytes() for aside in store.path.parent.glob("*.corrupt-*")] == [damaged]


@contextmanager
def full_disk(path, monkeypatch):
    """SQLite gives the same error for a limit on pages as for a disk without room."""
    connect = sqlite3.connect

    def connect_without_room(*arguments, **options):
        connection = connect(*arguments, **options)
        connection.execute("PRAGMA max_page_count = 1")
        return connection

    # The table's pages are filled, so that the next row needs a new one.
    connection = connect_without_room(path, isolation_level=None)
    with closing(connection), pytest.raises(sqlite3.OperationalError, match="disk is full"):
        for number in range(100):
            connection.execute("INSERT INTO findings_v1 VALUES (?, 0, zeroblob(500))", [number])
    with monkeypatch.context() as patch:
        patch.setattr(sqlite3, "connect", connect_without_room)
        yield


def failing_writes(path, monkeypatch):
    return no_room()


@contextmanager
def locked(path, monkeypatch):
    monkeypatch.setattr(store_module, "_BUSY_TIMEOUT", 0.01)
    with closing(sqlite3.connect(path)) as other:
        other.execute("BEGIN EXCLUSIVE")
        yield


@contextmanager
def another_layout(path, monkeypatch):
    execute(path, "ALTER TABLE findings_v1 RENAME COLUMN body TO packed")
    yield
    execute(path, "ALTER TABLE findings_v1 RENAME COLUMN packed TO body")


@pytest.fixture(params=[full_disk, failing_writes, locked, another_layout])
def unwritable(request, store, monkeypatch):
    """Gives a context in which the store cannot be written. Afterwards its first record must be there."""
    [first] = store.read()
    yield lambda: request.param(store.path, monkeypatch)
    assert first in store.read()
    assert not list(store.path.parent.glob("*.corrupt-*"))


def test_tune_fails_if_it_cannot_store_and_stores_once_it_can(start, unwritable):
    runtime = start(**RIVALS)
    model = runtime.load(parse(ADD_MODEL))
    with unwritable(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*going on without them")
        with pytest.raises(kernelbay.StoreError, match=r"records\.sqlite"):
            runtime.tune("Add", [SHORT, SHORT])
        with pytest.raises(kernelbay.StoreError, match=r"records\.sqlite"):
            model.tune({"x": X[:5]})
    assert winner(runtime, SHORT) == "b"
    runtime.tune("Add", [X[:2], X[:2]])
    assert [winner(start(**RIVALS), x) for x in (SHORT, X[:5], X[:2])] == ["b", "b", "b"]


def test_a_run_that_cannot_store_warns_once_and_goes_on(start, unwritable):
    with unwritable(), pytest.warns(kernelbay.KernelbayWarning, match=r"records\.sqlite") as caught:
        runtime = start(**RIVALS, tune=True)
        np.testing.assert_array_equal(runtime.run("Add", [SHORT, SHORT]), 2 * SHORT)
        np.testing.assert_array_equal(runtime.load(parse(ADD_MODEL)).run({"x": X[:5]})["y"], 2 * X[:5])
    assert len(caught) == 1
    assert winner(runtime, SHORT) == winner(runtime, X[:5]) == "b"


def test_tune_fails_if_the_cache_folder_cannot_be_made(start, tmp_path):
    (tmp_path / "file").touch()  # This stops root too.
    runtime = start(**RIVALS, cache_dir=tmp_path / "file" / "cache")
    np.testing.assert_array_equal(runtime.run("Add", [X, X]), 2 * X)
    with pytest.raises(kernelbay.StoreError, match="cannot use the perf records"):
        runtime.tune("Add", [X, X])


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.parametrize("place", ["transaction", "index"])
def test_a_child_can_tune_after_a_fork_during_another_threads_tuning(start, monkeypatch, place):
    runtime = start(**RIVALS)
    index = runtime.dispatcher.records
    owner, name = (store_module, "_merge") if place == "transaction" else (index, "_build_lookup")
    original = getattr(owner, name)
    inside = threading.Event()

    def linger(*arguments):
        result = original(*arguments)
        if not inside.is_set():
            inside.set()
            time.sleep(0.3)
        return result

    monkeypatch.setattr(owner, name, linger)
    thread = threading.Thread(target=runtime.tune, args=("Add", [X, X]))
    thread.start()
    assert inside.wait(60)
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        child = os.fork()
    if child == 0:
        try:
            signal.alarm(60)  # A child that hangs must not hang the tests.
            runtime.tune("Add", [SHORT, SHORT])
            os._exit(0)
        finally:
            os._exit(1)
    thread.join()
    assert os.waitpid(child, 0)[1] == 0
    assert len(index.store.read()) == 2
