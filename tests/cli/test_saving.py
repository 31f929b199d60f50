from pathlib import Path

import numpy as np
import pytest

from kernelbay import Runtime
from saved_helpers import assert_same, flip_a_bit, ids, network, sections_of


@pytest.fixture
def files(shell, monkeypatch, request):
    """m.onnx and feeds.npz. The cache is the tests' shared one, since nothing is tuned."""
    monkeypatch.undo()
    monkeypatch.chdir(request.getfixturevalue("tmp_path"))
    Path("m.onnx").write_bytes(network().SerializeToString())
    np.savez("feeds.npz", **ids())


def test_save_writes_what_the_other_commands_take(shell, files):
    assert "Saved m.kbay" in shell("save m.onnx feeds.npz")
    shell("run m.kbay feeds.npz -o outputs.npz")
    assert_same(dict(np.load("outputs.npz")), Runtime().load("m.onnx").run(ids()))
    assert shell.json("describe m.kbay") == shell.json("describe m.onnx")
    for command in ("explain", "profile", "verify", "bench --budget 0.01"):
        assert (
            shell.json(f"{command} m.kbay feeds.npz").keys()
            == shell.json(f"{command} m.onnx feeds.npz").keys()
        )
    assert "Ran 1 shape" in shell("warm m.kbay --shape ids=3x7")

    flip_a_bit("m.kbay", sections_of(Path("m.kbay"))["weights"].start)
    assert "is damaged: its section 'weights'" in shell.failure("verify m.kbay")


def test_save_takes_ranges_and_names_its_file_in_either_way(shell, files):
    report = shell.json("save m.onnx -o a.kbay --shape batch=2 --shape length=8..9")
    assert report["shapes"] == [{"batch": 2, "length": 8}, {"batch": 2, "length": 9}]
    assert report["bytes"] == Path("a.kbay").stat().st_size
    shell("save a.kbay b.kbay feeds.npz")
    for name, feeds in (("a.kbay", ids(2, 8)), ("a.kbay", ids(2, 9)), ("b.kbay", ids())):
        loaded = Runtime().load_saved(name)
        loaded.run(feeds)
        assert "graph" not in vars(loaded), "it was planned again"


def test_mistakes_are_named_and_harm_no_file(shell, files):
    before = Path("m.onnx").read_bytes()
    assert "ends in .kbay" in shell.failure("save m.onnx -o m.onnx")
    assert "one file" in shell.failure("save m.onnx a.kbay -o b.kbay")
    assert "given twice" in shell.failure("save m.onnx feeds.npz --shape ids=2x9")
    assert "no level 'z80'" in shell.failure("save m.onnx --level z80")
    assert "cannot read 'm.kbay'" in shell.failure("run m.kbay")
    assert Path("m.onnx").read_bytes() == before
    shell("save m.onnx feeds.npz")
    for option in ("--disable views", "--pins pins.json", "--precision high", "--weights int8"):
        assert f"keeps the {option.split()[0]}" in shell.failure(f"run m.kbay feeds.npz {option}")
    Path("m.kbay").rename("stranger.onnx")
    assert "holds machine code" in shell.failure("run stranger.onnx feeds.npz")


@pytest.mark.slow
def test_save_tunes_and_compiles_for_a_level_and_tune_takes_the_result(shell):
    Path("m.onnx").write_bytes(network().SerializeToString())
    shell("save m.onnx --tune --shape ids=2x9")
    assert "stored record" in shell("explain m.kbay --shape ids=2x9 --cache-dir elsewhere --json")
    shell("tune m.kbay --shape ids=1x1 --cache-dir elsewhere --budget 1")
    assert Path("elsewhere/records.sqlite").exists()
    assert shell.json("save m.onnx --shape ids=2x9 --level aarch64")["levels"] == ["aarch64"]
    assert b'"level":"aarch64"' in Path("m.kbay").read_bytes()
