import json
from pathlib import Path

import pytest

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
