"""Writing a saved model's file safely, and refusing one that is not sound."""

import os
import pickle
import shutil
import struct

import numpy as np
import pytest

from full_disk import no_room
from kernelbay import ArgumentError, DTypeError, ModelError, OutOfRangeError, version
from saved_helpers import assert_same, flip_a_bit, ids, in_new_process, network, sections_of

pytestmark = pytest.mark.filterwarnings("error")


def test_load_refuses_it_and_names_load_saved(runtime, path):
    disguised = shutil.copy(path, path.with_suffix(".onnx"))
    for source in (path, disguised, path.read_bytes()):
        with pytest.raises(ModelError, match=r"machine code.*load_saved"):
            runtime.load(source)


def test_load_saved_refuses_other_things(runtime, tmp_path):
    (tmp_path / "model.onnx").write_bytes(network().SerializeToString())
    (tmp_path / "empty.kbay").touch()
    causes = {
        "model.onnx": r"not a saved model.*runtime\.load",
        "empty.kbay": "is empty",
        "absent.kbay": "No such file",
        ".": "cannot read",
    }
    for name, cause in causes.items():
        with pytest.raises(ModelError, match=cause):
            runtime.load_saved(tmp_path / name)
    with pytest.raises(DTypeError, match="by its path, got bytes"):
        runtime.load_saved(b"\x89KBAY")


def test_a_truncated_file_is_refused(runtime, path):
    whole = path.read_bytes()
    for size in (3, 40, 64, *(section.stop - 1 for section in sections_of(path).values())):
        path.write_bytes(whole[:size])
        with pytest.raises(ModelError, match=r"model\.kbay' is truncated"):
            runtime.load_saved(path)
    path.write_bytes(whole + b"\0")
    with pytest.raises(ModelError, match="is damaged"):
        runtime.load_saved(path)


@pytest.mark.parametrize("name", ["code", "plans", "tables", "packs", "graph", "model", "index"])
def test_damage_outside_the_weights_is_refused_with_its_place(runtime, path, name):
    section = sections_of(path)[name]
    for position in (section.start, (section.start + section.stop) // 2, section.stop - 1):
        flip_a_bit(path, position)
        with pytest.raises(ModelError, match=f"is damaged: its .*{name}"):
            runtime.load_saved(path)
        flip_a_bit(path, position)


def test_no_byte_goes_unchecked(runtime, path):
    sections = sorted((section.start, section.stop) for section in sections_of(path).values())
    assert [start for start, _ in sections] == [64] + [stop for _, stop in sections[:-1]]
    for position in range(64):
        flip_a_bit(path, position)
        with pytest.raises(ModelError):
            runtime.load_saved(path)
        flip_a_bit(path, position)


def test_damaged_weights_are_found_by_verify_and_are_not_saved_again(runtime, path):
    weights = sections_of(path)["weights"]
    for position in (weights.start, weights.stop - 1):  # One as it was in the ONNX file, and one packed.
        flip_a_bit(path, position)
        loaded = runtime.load_saved(path)
        for use in (loaded.verify, lambda loaded=loaded: loaded.save(path)):
            with pytest.raises(ModelError, match="is damaged: its section 'weights'"):
                use()
        flip_a_bit(path, position)


def test_a_file_from_a_newer_release_is_refused(runtime, model, path, monkeypatch):
    contents = bytearray(path.read_bytes())
    struct.pack_into("<I", contents, 8, 2)
    path.write_bytes(contents)
    with pytest.raises(ModelError, match="newer release: it was saved with version 2 of the format"):
        runtime.load_saved(path)
    with monkeypatch.context() as later:
        later.setattr(version, "__version__", "10.0.1")
        model.save(path, ids())
    with pytest.raises(ModelError, match=r"newer release: it was saved with Kernelbay 10\.0\.1"):
        runtime.load_saved(path)


def test_a_save_that_fails_leaves_the_old_file_and_nothing_else(model, path, monkeypatch):
    before = path.read_bytes()
    with no_room(), pytest.raises(OSError, match=r"cannot write .*model\.kbay"):
        model.save(path, ids())
    with pytest.raises(OutOfRangeError):
        model.save(path, [ids(), {"ids": ids()["ids"] + 40}])

    def interrupt(descriptor):
        raise KeyboardInterrupt

    monkeypatch.setattr(os, "fsync", interrupt)
    with pytest.raises(KeyboardInterrupt):
        model.save(path, ids())
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


def test_bad_arguments_to_save_are_named(model, tmp_path):
    path = tmp_path / "model.kbay"
    with pytest.raises(ArgumentError, match="`feeds` is empty"):
        model.save(path, [])
    with pytest.raises(DTypeError, match="feeds go in a dict"):
        model.save(path, ids()["ids"])
    with pytest.raises(ArgumentError, match="no level 'x86-64-v9'"):
        model.save(path, levels=["x86-64-v9"])
    with pytest.raises(ArgumentError, match="`levels` takes a list"):
        model.save(path, levels="x86-64-v3")
    with pytest.raises(DTypeError, match="saved to a path, got dict"):
        model.save(ids())
    with pytest.raises(ArgumentError, match="does not write ONNX"):
        model.save(tmp_path / "model.onnx")
    for place in (tmp_path, tmp_path / "absent" / "model.kbay"):
        with pytest.raises(OSError, match="cannot write"):
            model.save(place)
    assert list(tmp_path.iterdir()) == []


def test_saving_over_an_open_file_leaves_its_models_as_they_were(runtime, model, path):
    old = runtime.load_saved(path)
    other = runtime.load(network(seed=1))
    other.save(path, ids())
    assert_same(runtime.load_saved(path).run(ids()), other.run(ids()))
    path.unlink()
    for feeds in (ids(), ids(3, 7)):
        assert_same(old.run(feeds), model.run(feeds))


@pytest.mark.slow
def test_another_process_goes_on_while_its_file_is_saved_over(runtime, path):
    (path.parent / "other.onnx").write_bytes(network(seed=1).SerializeToString())
    loaded = runtime.load_saved(path)
    before = loaded.run(ids())
    in_new_process("kernelbay.runtime.load('other.onnx').save('model.kbay')", path.parent)
    assert_same(loaded.run(ids()), before)
    assert not np.allclose(runtime.load_saved(path).run(ids())["y"], before["y"])


def test_a_model_can_be_saved_over_the_file_that_it_came_from(runtime, model, path):
    size = path.stat().st_size
    loaded = runtime.load_saved(path)
    loaded.save(path, ids())
    assert path.stat().st_size == size
    for own in (loaded, runtime.load_saved(path)):
        assert_same(own.run(ids()), model.run(ids()))


def test_a_file_that_is_overwritten_in_place_is_noticed(runtime, path):
    loaded = runtime.load_saved(path)
    expected = loaded.run(ids())
    os.utime(path, (1, 1))
    assert_same(loaded.run(ids()), expected)
    runtime.load(network(seed=1)).save(path.with_name("other.kbay"), ids())
    for contents in (path.with_name("other.kbay").read_bytes(), b""):
        path.write_bytes(contents)
        for use in (lambda: loaded.run(ids()), loaded.explain, lambda: pickle.dumps(loaded)):
            with pytest.raises(ModelError, match="was overwritten"):
                use()


def test_a_pickle_names_the_file_while_it_is_there(runtime, model, path, monkeypatch):
    monkeypatch.chdir(path.parent)
    loaded = runtime.load_saved(path.name)
    monkeypatch.chdir(path.parent.parent)
    by_name = pickle.dumps(loaded)
    assert len(by_name) < 1000
    assert_same(pickle.loads(by_name).run(ids()), model.run(ids()))

    runtime.load(network(seed=1)).save(path, ids())
    with pytest.raises(ModelError, match="has been replaced since this model was pickled"):
        pickle.loads(by_name)
    whole = pickle.dumps(loaded)
    path.unlink()
    assert_same(pickle.loads(whole).run(ids()), model.run(ids()))


def test_nothing_is_unpickled(path):
    script = """
    def refuse(event, arguments):
        assert event != "pickle.find_class", arguments

    sys.addaudithook(refuse)
    import pickle
    pickle.load = pickle.loads = pickle.Unpickler = None
    model = kernelbay.Runtime(threads=2).load_saved("model.kbay")
    for shape in ((2, 9), (3, 7)):
        print(model.run({"ids": np.ones(shape, np.int64)})["y"].shape)
    """
    assert in_new_process(script, path.parent) == "(2, 9, 24)\n(3, 7, 24)\n"


def test_weights_are_stored_once_as_they_were_and_once_packed(path):
    weights = sections_of(path)["weights"]
    table, w1, w2 = 4 * 50 * 16, 4 * 16 * 32, 4 * 32 * 24
    widest_panels = 4 * (16 + 32) * 64
    assert table + 2 * (w1 + w2) <= weights.stop - weights.start <= table + w1 + w2 + widest_panels
