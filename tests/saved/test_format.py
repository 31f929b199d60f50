"""Version 1 of the format, as docs/saved-format.md describes it. Every later release must pass this.

The sample is put together here from the description, and not by `Model.save`. Never edit it to fit the code.
"""

import ast
import json
import re
import struct
import warnings
import zlib
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from onnx.backend.test.loader import load_model_tests

import kernelbay
from kernelbay import KernelbayError, KernelbayWarning, Op, Runtime
from kernelbay.graph import groups
from kernelbay.graph.interpreter import is_tensor_operator
from kernelbay.graph.ir import ValueInfo
from kernelbay.ops.definition import REQUIRED
from kernelbay.ops.op import frozen
from kernelbay.saved.arrays import ArrayWriter
from kernelbay.saved.container import FileWriter, SavedFile, as_json
from kernelbay.saved.graphs import decoded_graph, encoded_graph
from kernelbay.saved.values import Decoder, Encoder
from kernelbay.tensors import dtype_named
from saved_helpers import sections_of

WEIGHTS = np.arange(256, dtype="<f4").reshape(16, 16) / 256
TABLES = struct.pack("<f60x?63x", 2.5, True)


def declared(name, dtype, shape):
    return {"name": name, "kind": "tensor", "dtype": dtype, "shape": shape, "element": None}


def array(dtype, shape, section, offset):
    return {"array": {"dtype": dtype, "shape": shape, "section": section, "offset": offset}}


def node(op, inputs, outputs, **others):
    fields = {"name": outputs[0], "op": op, "domain": "", "opset": 21, "output_count": None, "attributes": {}}
    links = {"inputs": inputs, "outputs": outputs, "subgraphs": {}, "captures": [], "precision": None}
    return fields | links | others


def graph(inputs, outputs, nodes, constants):
    parts = {"inputs": inputs, "outputs": outputs, "nodes": nodes, "constants": constants}
    return parts | {"scalars_take_any_shape": False}


def branch(only_node):
    return graph([], [declared(only_node["outputs"][0], "float32", None)], [only_node], {})


INPUTS = [declared("x", "float32", ["batch", 16])]
OUTPUTS = [declared("y", "float32", [None, "batch"]), declared("labels", "object", [2])]
BRANCHES = {
    "then_branch": branch(node("Clip", ["product", None, "ceiling"], ["clipped"])),
    "else_branch": branch(node("LeakyRelu", ["product"], ["leaked"], attributes={"alpha": 0.5})),
}
GRAPH = graph(
    INPUTS,
    OUTPUTS,
    [
        node("MatMul", ["x", "w"], ["product"], precision="highest"),
        node("If", ["clips"], ["chosen"], subgraphs=BRANCHES, captures=["product", "ceiling"]),
        node("Transpose", ["chosen"], ["y"], attributes={"perm": [1, 0]}),
    ],
    {
        "w": array("float32", [16, 16], "weights", 0),
        "ceiling": array("float32", [], "tables", 0),
        "clips": array("bool", [], "tables", 64),
        "labels": {"texts": {"shape": [2], "elements": ["cat", "чай"]}},
    },
)
MODEL = {
    "about": {
        "producer_name": "a test",
        "graph_name": "sample",
        "domain": "",
        "description": "",
        "graph_description": "",
        "version": 3,
        "custom_metadata_map": {"key": "value"},
    },
    "inputs": INPUTS,
    "outputs": OUTPUTS,
    "precision": "high",
    "weights": "float32",
    "disable": ["a_rule_that_is_gone", "views"],
    "pins": {"product": "gone/MatMul/cpu/float32/plain/default"},
    "quantization": {
        "tolerance": 0.02,
        "errors": {"y": 0.0},
        "error": 0.0,
        "steps": [
            {
                "nodes": ["product"],
                "op": "MatMul",
                "precision": "float32",
                "error": 0.0,
                "seconds": 1e-6,
                "float32_seconds": 1e-6,
                "uses_winograd": False,
            }
        ],
        "seconds": 1e-5,
        "float32_seconds": 1e-5,
        "calibration_samples": 8,
        "held_out_samples": 4,
        "notes": [],
    },
}


@pytest.fixture
def sample(tmp_path):
    sections = {
        "weights": WEIGHTS.tobytes(),
        "model": json.dumps(MODEL).encode(),
        "graph": json.dumps(GRAPH).encode(),
        "tables": TABLES,
        "plans": b"Only the release that wrote this can read it.",
    }
    body = b""
    index = {"release": "0.1.99", "sections": {}}
    for name, contents in sections.items():
        contents += b" " * (-len(contents) % 64)
        place = {"offset": 64 + len(body), "size": len(contents), "crc32": zlib.crc32(contents)}
        index["sections"][name] = place
        body += contents
    text = json.dumps(index).encode()
    index_offset = 64 + len(body)
    fields = (b"\x89KBAY\r\n\x1a", 1, zlib.crc32(text), index_offset, index_offset + len(text))
    (tmp_path / "sample.kbay").write_bytes(struct.pack("<8sIIQQ32x", *fields) + body + text)
    with pytest.warns(KernelbayWarning, match=r"saved by Kernelbay 0\.1\.99"):
        return Runtime(backends=["ref"]).load_saved(tmp_path / "sample.kbay")


def test_the_sample_opens_whole(sample):
    x = np.linspace(-1, 1, 48, dtype=np.float32).reshape(3, 16)
    outputs = sample.run({"x": x})
    np.testing.assert_allclose(outputs["y"], np.minimum(x @ WEIGHTS, 2.5).T, atol=1e-5)
    assert outputs["labels"].tolist() == ["cat", "чай"]
    assert sample.inputs == (ValueInfo("x", np.dtype(np.float32), ("batch", 16)),)
    assert (sample.metadata, sample.about.version) == ({"key": "value"}, 3)
    assert sample.runtime.precision == "high"
    assert sample.quantization.steps[0].nodes == ("product",)
    assert sample.verify({"x": x}).passed


def test_saving_writes_the_lasting_sections_as_the_sample_has_them(sample, tmp_path):
    """If this fails, the format has changed, and needs a new version."""
    path = tmp_path / "again.kbay"
    sample.save(path)
    written = {name: path.read_bytes()[section] for name, section in sections_of(path).items()}
    assert json.loads(written["graph"]) == GRAPH
    assert json.loads(written["model"]) == MODEL | {"disable": ["views"], "pins": {}}
    assert (written["weights"], written["tables"]) == (WEIGHTS.tobytes(), TABLES)


def round_trip(path, encode):
    """`encode(encoder)` gives JSON. This gives it as it is read from a file, and the file's decoder."""
    with path.open("wb") as opened:
        file = FileWriter(opened)
        arrays = ArrayWriter(file)
        document = encode(Encoder(arrays.add_weights))
        file.finish({"test": as_json(document), "tables": bytes(arrays.tables)})
    saved = SavedFile(path)
    return saved.document("test"), Decoder(saved)


def test_each_kind_of_value_keeps_its_spelling(tmp_path):
    element = ValueInfo("s", np.dtype(np.int8), (2,))
    spellings = [
        ((None, True, 2**63, -0.0, "\udcff"), [None, True, 2**63, -0.0, "\udcff"]),
        (float("-inf"), {"float": "-inf"}),
        (b"\x00\xff", {"bytes": "00ff"}),
        (dtype_named("bfloat16"), {"dtype": "bfloat16"}),
        (np.float32(2.5), {"scalar": array("float32", [], "tables", 0)}),
        (np.array(["LEAF"]), array("<U4", [1], "tables", 64)),
        (
            np.arange(2, dtype=np.int8)[::-1],
            {"array": array("int8", [2], "tables", 129)["array"] | {"strides": [-1]}},
        ),
        (
            element._replace(kind="sequence", element=element),
            {
                "declared": declared("s", "int8", [2])
                | {"kind": "sequence", "element": declared("s", "int8", [2])}
            },
        ),
    ]
    values, expected = zip(*spellings)
    document, decoder = round_trip(tmp_path / "values.kbay", lambda encoder: encoder.encode(values))
    assert document == list(expected)
    assert frozen(decoder.decode(document)) == frozen(values)


def described(graph):
    nodes = [
        (vars(own) | {"subgraphs": {label: described(body) for label, body in own.subgraphs.items()}})
        for own in graph.nodes
    ]
    constants = {name: frozen(value) for name, value in graph.constants.items()}
    return graph.inputs, graph.outputs, nodes, constants


@pytest.mark.slow
def test_the_graphs_of_all_of_onnxs_node_cases_come_back_as_they_were(tmp_path):
    runtime = Runtime(backends=["ref"])
    graphs = []
    with warnings.catch_warnings(action="ignore"):  # Some cases overflow on purpose as they are built.
        for case in load_model_tests(kind="node"):
            with suppress(KernelbayError):
                graphs.append(runtime.load(case.model).graph)
    assert len(graphs) > 1500

    def encode(encoder):
        return [encoded_graph(own, constants=encoder, attributes=encoder) for own in graphs]

    documents, decoder = round_trip(tmp_path / "graphs.kbay", encode)
    for document, own in zip(documents, graphs, strict=True):
        assert described(decoded_graph(document, decoder)) == described(own)


WINDOW = {"auto_pad": "NOTSET", "dilations": None, "pads": None, "strides": None, "kernel_shape": None}
SCALED_CONV = ("x w x_zero_point scale bias", WINDOW | {"group": 1})
NGRAMS = ("mode", "min_gram_length", "max_gram_length", "max_skip_count", "ngram_counts")
OUR_OPERATORS = {
    "CacheAppend": ("new ends capacity past", {"num_heads": REQUIRED}),
    "CountTokens": (
        "X",
        {"case_change_action": "NONE"}
        | dict.fromkeys(("mincharnum", *NGRAMS), REQUIRED)
        | dict.fromkeys(("locale", "separators", "tokenexp", "pool_strings", "pool_int64s"))
        | dict.fromkeys(("ngram_indexes", "weights")),
    ),
    "MaskOffsets": ("query key mask past_key", {"hidden": -10000.0}),
    "QuantizeRows": ("x offset factor", {}),
    "ScaledConv": SCALED_CONV,
    "ScaledMatMul": ("A B a_zero_point b_zero_point scale bias residual row_scale", {}),
    "ScaledWinogradConv": SCALED_CONV,
    "UnidirectionalAttention": ("Q K V bias past_key past_value", {"num_heads": REQUIRED, "scale": None}),
    "Widen": ("input", {}),
}
"""The inputs, and the attributes with their defaults, that files use. Add to this, and change nothing."""
NOT_IN_THE_CATALOG = {"ClassNames", "Forward", "Group"}
CATALOG = Runtime(backends=["ref"]).registry.catalog


@pytest.mark.parametrize("name", OUR_OPERATORS)
def test_an_operator_of_our_own_gains_only_optional_inputs_and_attributes(name):
    inputs, defaults = OUR_OPERATORS[name]
    definition = CATALOG.find(name, "kernelbay")
    count = len(inputs.split())
    assert [own.name for own in definition.inputs[:count]] == inputs.split()
    assert all(own.optional for own in definition.inputs[count:])
    present = {key: attribute.default for key, attribute in definition.attributes.items()}
    assert {key: present[key] for key in defaults} == defaults
    assert all(default is not REQUIRED for key, default in present.items() if key not in defaults)


def test_the_operators_that_the_core_runs_itself_stay():
    assert not any(is_tensor_operator(f"kernelbay.{name}") for name in ("ClassNames", "Forward"))
    assert groups.GroupFacts._fields[:6] == ("compiler", "package", "role", "model", "digest", "lacking")
    assert set(groups.GroupFacts._fields[6:]) <= set(groups.GroupFacts._field_defaults)
    assert (groups.WRITTEN, groups.OWN) == ("written", "own")
    assert (groups.REQUIRED, groups.PREFERRED, groups.ON_TRIAL) == ("required", "preferred", "on trial")


def names_our_domain(node):
    keywords = node.keywords if isinstance(node, ast.Call) else ()
    return any(ast.unparse(own) in ("domain='kernelbay'", "domain=DOMAIN") for own in keywords)


def test_every_operator_of_our_own_that_can_reach_a_file_is_listed():
    core = Path(kernelbay.__file__).parent
    made = set()
    for package in ("graph", "groups", "loading", "quantization"):
        for path in (core / package).rglob("*.py"):
            for call in filter(names_our_domain, ast.walk(ast.parse(path.read_text("utf-8")))):
                for argument in call.args:
                    made.update(re.findall(r"'([A-Z]\w+)'", ast.unparse(argument)))
    assert made == {*OUR_OPERATORS, *NOT_IN_THE_CATALOG}


def test_a_node_without_an_opset_still_means_what_it_did_in_opset_29():
    """Once an operator changes in a later opset, `decoded_graph` must give such nodes the opset 29."""
    for definition in CATALOG:
        if definition.upgrade:
            op = Op(definition.name, domain=definition.domain)
            assert definition.upgrade(op, 29) == definition.upgrade(op, 1000)
