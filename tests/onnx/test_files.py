"""Model files and external data: what loads, and the one-line cause for what does not."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

from kernelbay import ArgumentError, KernelbayError, ModelError, UnknownOperatorError
from onnx_helpers import parse

LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 12345\n"
NEGATE = "g (float[2] x) => (float[2] y) { y = Neg(x) }"
W = np.array([3, 4], np.float32)


def refusal(runtime, source, kind=ModelError):
    with pytest.raises(kind) as caught:
        runtime.load(source)
    assert "\n" not in str(caught.value)
    return str(caught.value)


def save_with_external(path, location, **fields):
    model = parse("g (float[2] x) => (float[2] y) { y = Add(x, w) }")
    weight = model.graph.initializer.add(name="w", dims=[2], data_type=1, data_location=TensorProto.EXTERNAL)
    for key, value in {"location": location, **fields}.items():
        weight.external_data.add(key=key, value=str(value))
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(model.SerializeToString())
    return path


def test_every_kind_of_source(ref, tmp_path):
    proto = parse(NEGATE)
    onnx.save(proto, path := tmp_path / "модель 1.onnx")
    for source in (proto, path, str(path), path.read_bytes(), bytearray(path.read_bytes())):
        assert ref.load(source).run({"x": W})["y"].tolist() == [-3, -4]
    assert "a path, bytes or a ModelProto" in refusal(ref, 7, TypeError)


def test_files_that_are_no_model(ref, tmp_path):
    assert "No such file" in refusal(ref, tmp_path / "absent.onnx")
    assert "cannot read" in refusal(ref, tmp_path)
    assert "Git LFS pointer" in refusal(ref, LFS_POINTER)
    assert "empty" in refusal(ref, b"")
    assert "not an ONNX model" in refusal(ref, b"<html>404</html>")


def test_a_file_cut_at_any_byte(ref):
    whole = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 19]> {NEGATE}').SerializeToString()
    for length in range(1, len(whole)):
        assert "truncated" in refusal(ref, whole[:length])


def test_a_damaged_byte_gives_no_foreign_error(ref):
    text = """g (float[n] x) => (float[n] y) <float[2] w = {1, 2}>
        { a = Add(x, w)  y = Gelu<approximate="tanh">(a) }"""
    whole, refused = parse(text).SerializeToString(), 0
    for position in range(len(whole)):
        for byte in (0, 9, 0xFF):
            try:
                ref.load(whole[:position] + bytes([byte]) + whole[position + 1 :]).run({"x": W})
            except KernelbayError:
                refused += 1
    assert refused > len(whole)


@pytest.mark.parametrize(
    ("nodes", "cause"),
    [
        ("a = Add(x, y)  y = Neg(a)", "cycle, through the nodes 'Add' -> 'Neg' -> 'Add'"),
        ("y = Add(x, y)", "cycle"),
        ("y = Add(x, ghost)", "nothing in the graph defines 'ghost'"),
        ("z = Neg(x)", "nothing in the graph defines 'y'"),
        ("y = Neg(x)  y = Abs(x)", "'y' is assigned twice"),
    ],
)
def test_graphs_that_cannot_run(ref, nodes, cause):
    assert cause in refusal(ref, parse(f"g (float[2] x) => (float[2] y) {{ {nodes} }}"))


def test_unknown_operators_are_listed_at_once(ref):
    model = parse("""g (float[2] x, bool c) => (float[2] y) {
        a = Frobnicate(x)  b = com.microsoft.Mystery(a)  d = Frobnicate(b)
        y = If(c) <then_branch = t () => (float[2] r) { r = local.Hidden(d) },
                   else_branch = e () => (float[2] r) { r = Neg(d) }> }""")
    message = refusal(ref, model, UnknownOperatorError)
    assert [message.count(name) for name in ("Frobnicate (", "com.microsoft.Mystery", "local.Hidden")] == [
        1
    ] * 3


def test_a_wrong_attribute_or_opset_is_found_at_load(ref):
    model = parse("g (float[2] x) => (float[2] y) { [act] y = LeakyRelu<alhpa=0.5>(x) }")
    assert "LeakyRelu (node 'act'): no attribute 'alhpa'" in refusal(ref, model, ArgumentError)
    assert "opset 999" in refusal(ref, parse(NEGATE, opset=999))


@pytest.mark.parametrize("length", [2, 100_000])
def test_a_tensor_shorter_than_its_shape(ref, length):
    model = parse(NEGATE)
    model.graph.initializer.add(name="short", dims=[length], data_type=1, raw_data=bytes(4))
    assert "'short'" in refusal(ref, model)


def test_external_data_at_an_offset_in_a_subfolder(ref, tmp_path, monkeypatch):
    save_with_external(tmp_path / "m.onnx", "data/w.bin", offset=3, length=8)
    (tmp_path / "data").mkdir()
    (tmp_path / "data/w.bin").write_bytes(b"abc" + W.tobytes() + b"tail")
    monkeypatch.chdir(tmp_path)
    assert ref.load("m.onnx").run({"x": [1, 1]})["y"].tolist() == [4, 5]


def test_the_layout_of_the_hugging_face_cache(ref, tmp_path):
    save_with_external(tmp_path / "blobs/aa", "model.onnx_data")
    (tmp_path / "blobs/bb").write_bytes(W.tobytes())
    (snapshot := tmp_path / "snapshots/main/onnx").mkdir(parents=True)
    (snapshot / "model.onnx").symlink_to("../../../blobs/aa")
    (snapshot / "model.onnx_data").symlink_to("../../../blobs/bb")
    assert ref.load(snapshot / "model.onnx").run({"x": [0, 0]})["y"].tolist() == [3, 4]


def test_external_data_stays_in_the_models_folder(ref, tmp_path):
    folder, outside = tmp_path / "model", tmp_path / "model-other.bin"
    folder.mkdir()
    outside.write_bytes(W.tobytes())
    (folder / "inside.bin").write_bytes(W.tobytes())
    (folder / "link.bin").symlink_to(outside)
    (folder / "up").symlink_to(tmp_path)
    for location in (outside, folder / "inside.bin"):
        assert "absolute" in refusal(ref, save_with_external(folder / "m.onnx", location))
    for location in ("../model-other.bin", "a/../../model-other.bin", "link.bin", "up/model-other.bin"):
        assert "leaves the model's folder" in refusal(ref, save_with_external(folder / "m.onnx", location))


@pytest.mark.parametrize(
    ("content", "fields", "cause"),
    [
        (None, {}, "is missing"),
        (bytes(7), {}, "is truncated"),
        (bytes(8), {"offset": 10**30}, "is truncated"),
        (bytes(8), {"offset": -1}, "offset '-1'"),
        (bytes(8), {"length": 4}, "needs 8 bytes"),
        (LFS_POINTER, {}, "Git LFS pointer"),
    ],
)
def test_bad_external_data(ref, tmp_path, content, fields, cause):
    if content:
        (tmp_path / "w.bin").write_bytes(content)
    message = refusal(ref, save_with_external(tmp_path / "m.onnx", "w.bin", **fields))
    assert cause in message and "w.bin" in message


def test_external_data_needs_a_path(ref, tmp_path):
    assert "by its path" in refusal(ref, save_with_external(tmp_path / "m.onnx", "w.bin").read_bytes())


def test_sparse_and_packed_constants(ref, tmp_path):
    model = parse("g () => (float[2,2] s, int4[3] p) {}")
    values, where = helper.make_tensor("s", 1, [1], [7]), helper.make_tensor("", 7, [1, 2], [1, 0])
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, where, [2, 2]))
    model.graph.initializer.add(name="p", dims=[3], data_type=TensorProto.INT4, raw_data=b"\xf1\x03")
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, size_threshold=0)
    results = ref.load(tmp_path / "m.onnx").run({})
    assert results["s"].tolist() == [[0, 0], [7, 0]]
    assert results["p"].astype(int).tolist() == [1, -1, 3]


@pytest.mark.parametrize("count", [7, 3 * 2**16 + 1])
@pytest.mark.parametrize("place", ["proto", "bytes", "file", "external", "int32_data"])
@pytest.mark.parametrize(
    ("name", "bits"),
    [
        ("FLOAT6E2M3", 6),
        ("FLOAT6E3M2", 6),
        ("FLOAT4E2M1", 4),
        ("INT4", 4),
        ("UINT4", 4),
        ("INT2", 2),
        ("UINT2", 2),
    ],
)
def test_every_packed_type_at_any_size_and_in_any_place(ref, tmp_path, name, bits, place, count):
    codes = np.random.default_rng(0).integers(0, 2**bits, count, np.uint8)
    stream = np.unpackbits(codes[:, None], axis=1, count=bits, bitorder="little")
    packed = np.packbits(stream.ravel(), bitorder="little")
    model = parse("g () => (p) {}")
    tensor = model.graph.initializer.add(name="p", dims=[count], data_type=getattr(TensorProto, name))
    if place == "int32_data":
        tensor.int32_data.extend((codes if bits == 6 else packed).tolist())
    else:
        tensor.raw_data = packed.tobytes()
    source = {"proto": model, "bytes": model.SerializeToString()}.get(place, tmp_path / "m.onnx")
    if place not in ("proto", "bytes"):
        onnx.save(model, source, save_as_external_data=place == "external", size_threshold=0)
    result = ref.load(source).run({})["p"]
    assert result.dtype == helper.tensor_dtype_to_np_dtype(tensor.data_type)
    np.testing.assert_array_equal(result.view(np.uint8) & (2**bits - 1), codes)


def hub_cache(cache, *, shared):
    """A snapshot as huggingface_hub lays it out. The files in `shared` link on into the shared store."""
    repository = cache / "models--some--model"
    (snapshot := repository / "snapshots/main/onnx").mkdir(parents=True)
    (repository / "blobs").mkdir()
    for name, digits in (("model.onnx", "a1"), ("model.onnx_data", "b2")):
        (snapshot / name).symlink_to(f"../../../blobs/{digits}")
        if name in shared:
            (cache / "blobs" / digits).mkdir(parents=True)
            (repository / "blobs" / digits).symlink_to(f"../../blobs/{digits}/{digits * 32}")
    (snapshot / "model.onnx_data").write_bytes(W.tobytes())
    return save_with_external(snapshot / "model.onnx", "model.onnx_data")


@pytest.mark.parametrize("shared", [["model.onnx"], ["model.onnx_data"], ["model.onnx", "model.onnx_data"]])
def test_the_store_that_hugging_face_repositories_share(ref, tmp_path, shared):
    path = hub_cache(tmp_path / "hub", shared=shared)
    (tmp_path / "mine").mkdir()
    for name in ("model.onnx", "model.onnx_data"):
        (tmp_path / "mine" / name).symlink_to(path.with_name(name))
    for source in (path, tmp_path / "mine/model.onnx"):
        assert ref.load(source).run({"x": [0, 0]})["y"].tolist() == [3, 4]


@pytest.mark.parametrize("link", ["models--some--model/blobs/b2", f"blobs/b2/{'b2' * 32}"])
@pytest.mark.parametrize(
    "target",
    ["secret", "hub/token", "hub/blobs/notes", "hub/models--other/blobs/b2", f"other/blobs/b2/{'b2' * 32}"],
)
def test_a_link_that_leaves_the_shared_store(ref, tmp_path, link, target):
    path = hub_cache(tmp_path / "hub", shared=["model.onnx", "model.onnx_data"])
    (tmp_path / target).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / target).write_bytes(W.tobytes())
    (tmp_path / "hub" / link).unlink()
    (tmp_path / "hub" / link).symlink_to(tmp_path / target)
    assert "leaves the model's folder" in refusal(ref, path)
