import json
import sqlite3
from contextlib import closing
from pathlib import Path

import onnx
import pytest

from full_disk import no_room
from onnx_helpers import parse

CALL = "Relu 3x4 --backends ref"


@pytest.fixture
def exported(shell):
    shell(f"tune {CALL} --threads 3 --budget 0.01")
    assert shell.json("records export records.json") == {"exported": 1}
    return Path("records.json")


def test_records_move_between_caches_and_merge(shell, exported):
    assert shell("records export") == exported.read_text()
    assert shell.json("records clear") == {"removed": 1}
    assert shell.json(f"explain {CALL} --threads 3")["source"] != "stored record"
    shell("tune Neg 3x4 --backends ref --threads 1 --budget 0.01")
    exported.write_bytes(exported.read_text().replace("\n", "\r\n").encode("utf-8-sig"))
    assert shell.json("records import records.json") == {"imported": 1, "known": 0}
    assert shell.json("records import records.json") == {"imported": 0, "known": 1}
    assert shell.json(f"explain {CALL} --threads 3")["source"] == "stored record"
    assert [found["unused"] for found in shell.json("records list --threads 1")] == ["for 3 threads", None]
    assert "Relu(float32[4,4])" in shell("records list")


def test_a_malformed_file_names_the_entry_and_changes_nothing(shell, exported):
    document = json.loads(exported.read_text())
    document["records"].append(document["records"][0] | {"threads": "two"})
    exported.write_text(json.dumps(document))
    assert "records.json: records[1] (Relu(" in shell.failure("records import records.json --cache-dir other")
    assert shell.json("records list --cache-dir other") == []


def test_an_import_that_cannot_be_stored_fails(shell, exported):
    assert "cannot use the perf records" in shell.failure(
        "records import records.json --cache-dir records.json/x"
    )


def test_list_and_export_say_that_they_skip_a_bad_row(shell, exported):
    with closing(sqlite3.connect("cache/records.sqlite")) as connection, connection:
        connection.execute("INSERT INTO findings_v1 VALUES ('bad', 0, '{}')")
    assert "skipped 1 unreadable row" in shell.result("records list").stderr
    result = shell.result("records export")
    assert "skipped 1 unreadable row" in result.stderr
    assert result.stdout == exported.read_text()


@pytest.mark.parametrize(
    "line",
    [
        "tune Neg 3x4 --budget 0.01",
        "tune model.onnx --budget 0.05",
        "records clear",
        "records import newer.json",
        "records export kept.json",
        "explain model.onnx --save-pins kept.json",
        "profile model.onnx --trace kept.json",
        "run model.onnx --shape x=[2] -o kept.npz",
    ],
)
def test_a_command_that_cannot_store_fails_and_loses_nothing(shell, exported, line):
    onnx.save(parse("g (float[2] x) => (float[2] y) { y = Neg(x) }"), "model.onnx")
    Path("newer.json").write_text(exported.read_text().replace('"threads": 3', '"threads": 4'))
    for name in ("kept.json", "kept.npz"):
        Path(name).write_text("from before")
    before = {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}
    with no_room():
        cause = shell.failure(f"{line} --backends ref")
    assert "cannot use the perf records" in cause or "cannot write kept" in cause
    assert {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()} == before
