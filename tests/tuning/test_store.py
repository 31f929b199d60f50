import json
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any

import msgspec
import numpy as np
import pytest

import kernelbay
from kernelbay.records.codec import decode, encode
from kernelbay.records.exchange import from_document, to_document
from tuning.rivals import RECORDS, RIVALS, Blocks, Routed, adder, plugin

X = np.arange(12, dtype=np.float32)


def winner(runtime):
    return runtime.explain("Add", [X, X]).chosen.backend


@dataclass(frozen=True)
class Anything(kernelbay.PerfRecord):
    value: Any


@pytest.mark.parametrize(
    "record",
    [
        kernelbay.PerfRecord(),
        Routed("c", Blocks((6, 16))),
        Routed("c", kernelbay.PerfRecord()),
        Anything(((1, 2), [3.5, None], {"type": True, 2: "é"}, float("inf"), (Blocks(()),))),
        Anything(np.int64(3)),
    ],
)
def test_records_survive_a_round_trip(record):
    constructors = {"base": kernelbay.PerfRecord, **RECORDS, "anything": lambda value: Anything(value)}
    text = json.dumps(encode(replace(record, seconds=1.234567e-7), constructors), allow_nan=False)
    back = decode(json.loads(text), constructors)
    assert (back, back.seconds) == (record, 1.234567e-7)


def test_an_unregistered_record_is_named_and_a_stale_one_is_ignored():
    with pytest.raises(kernelbay.PluginError, match="Anything is not registered"):
        encode(Anything(1), RECORDS)
    assert decode({"type": "blocks", "fields": {"renamed": 1}}, RECORDS) is None


def test_a_run_without_records_creates_nothing_and_imports_neither_sqlite_nor_msgspec(tmp_path):
    code = (
        "import sys, kernelbay\n"
        "kernelbay.Runtime([]).run('Add', [1, 2])\n"
        "import kernelbay.cli, kernelbay.model\n"
        "assert 'sqlite3' not in sys.modules and 'msgspec' not in sys.modules"
    )
    environment = os.environ | {"KERNELBAY_CACHE_DIR": str(tmp_path)}
    subprocess.run([sys.executable, "-c", code], env=environment, check=True)
    assert not list(tmp_path.iterdir())


@pytest.fixture
def exported(start):
    runtime = start(**RIVALS)
    runtime.tune("Add", [X, X])
    return to_document(runtime.dispatcher.records.store.read())


@pytest.mark.parametrize(
    "save",
    [
        lambda text: json.dumps(json.loads(text), indent=8, sort_keys=True).encode(),
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
    ],
)
def test_an_export_imports_however_it_was_saved(start, tmp_path, exported, save):
    store = start(cache_dir=tmp_path / "other").dispatcher.records.store
    assert [store.merge(from_document(save(exported))) for _ in range(2)] == [1, 0]
    assert json.loads(to_document(store.read())) == json.loads(exported)
    chosen = start(**RIVALS, cache_dir=tmp_path / "other").explain("Add", [X, X]).chosen
    assert (chosen.backend, chosen.seconds) == ("b", 3e-4)


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda entry: entry.pop("hardware"), "missing required field `hardware`"),
        (lambda entry: entry.update(threads="2"), "Expected `int`, got `str` - at `$.threads`"),
        (lambda entry: entry["measurements"][1].update(seconds=float("nan")), "$.measurements[1].seconds"),
        (lambda entry: entry["measurements"][0].update(record={"type": 3}), "$.measurements[0].record.type"),
        (lambda entry: entry["measurements"][0].update(rules_ot="kernel"), "unknown field `rules_ot`"),
        (lambda entry: entry["measurements"][0].update(rules_out="kernel"), "needs a `fault`"),
        (lambda entry: entry["measurements"][0].update(subject="x", rules_out="kernel"), "not a kernel id"),
    ],
)
def test_a_malformed_export_names_the_entry(exported, spoil, cause):
    document = json.loads(exported)
    document["records"] += json.loads(exported)["records"]
    spoil(document["records"][1])
    with pytest.raises(kernelbay.ArgumentError, match=rf"records\[1\] \(Add\(.*{re.escape(cause)}"):
        from_document(json.dumps(document).encode())


def test_records_that_do_not_hold_here_are_kept_and_not_used(start, tmp_path, exported):
    [result] = from_document(exported.encode())
    index = start(cache_dir=tmp_path / "other").dispatcher.records
    index.store.merge([msgspec.structs.replace(result, hardware="another")])
    assert winner(start(**RIVALS, cache_dir=tmp_path / "other")) == "a"
    index.store.merge([result])
    upgraded = RIVALS | {"b": plugin(adder("quick", 3e-4), fingerprint="2")}
    assert winner(start(**upgraded, cache_dir=tmp_path / "other")) == "a"
    start(a=RIVALS["a"], cache_dir=tmp_path / "other").tune("Add", [X, X])
    reasons = {index.why_unused(found) for found in index.store.read()}
    assert reasons == {"other hardware", "b is not installed", "a is not installed"}
    assert winner(start(**RIVALS, cache_dir=tmp_path / "other")) == "b"


def test_threads_tune_each_bucket_once(start):
    runtime = start(**RIVALS, tune=True)
    with ThreadPoolExecutor(4) as pool:
        sums = pool.map(lambda n: runtime.run("Add", [X[:n], X[:n]]).sum(), [3, 4, 11, 12] * 4)
        assert list(sums) == [6, 12, 110, 132] * 4
    assert runtime.dispatcher.generation == len(runtime.dispatcher.records.store.read()) == 2


TUNING_FOR_EVER = """
import itertools, sys, numpy, kernelbay
runtime = kernelbay.Runtime([], cache_dir=sys.argv[1])
for alpha in itertools.count(int(sys.argv[2]), 4):
    runtime.tune(kernelbay.Op("LeakyRelu", alpha=alpha), [numpy.ones(2, "f")], budget=0.001)
    print(float(alpha), flush=True)
"""


def test_four_processes_lose_no_finished_record_when_killed(start, tmp_path):
    command = [sys.executable, "-c", TUNING_FOR_EVER, str(tmp_path / "cache")]
    tuners = [subprocess.Popen([*command, str(n)], stdout=subprocess.PIPE, text=True) for n in range(4)]
    finished = []
    try:
        for tuner in tuners:  # each goes on for a while after the one before is killed
            finished += [tuner.stdout.readline() for _ in range(3)]
            tuner.kill()
            finished += tuner.stdout.readlines()
    finally:
        for tuner in tuners:
            tuner.kill()
            tuner.communicate()
    stored = {result.call for result in start().dispatcher.records.store.read()}
    assert stored >= {f"LeakyRelu(float32[2], alpha={alpha.strip()})" for alpha in finished}
