"""The other tabular and text operators, against ONNX Runtime and on bad input."""

import numpy as np
import pytest
from onnx import TensorProto, helper

import kernelbay
from kernelbay import ArgumentError, DTypeError, ModelError, Op, OutOfRangeError, ShapeError
from kernelbay.ops.ml.patterns import compiled_pattern
from onnx_helpers import parse, peer
from tabular_helpers import ML, assert_same, model_of, results, text

F, MICROSOFT = np.float32, "com.microsoft"
ROWS = np.random.default_rng(0).uniform(-2, 2, (9, 3)).astype(F)
LINES = text(["The red fox, the RED hen.", "", "  ab abc  a ", "Été à Zürich 12_b", "a,b,,c"])


def numbers(count):
    return np.random.default_rng(count).uniform(-1, 1, count).tolist()


def machine(kernel, counts):
    pairs, total = len(counts) * (len(counts) - 1) // 2, sum(counts)
    return {
        "kernel_type": kernel,
        "kernel_params": [0.5, 0.25, 3.0],
        "support_vectors": numbers(3 * total),
        "coefficients": numbers((len(counts) - 1) * total),
        "rho": numbers(pairs),
    }


def svc(kernel, counts):
    return machine(kernel, counts) | {
        "vectors_per_class": counts,
        "classlabels_ints": range(3, 3 + len(counts)),
    }


ONE_SUM = {"coefficients": numbers(3), "intercepts": [0.1], "classlabels_ints": [8, 4]}
THREE_SUMS = {"coefficients": numbers(9), "intercepts": numbers(3)}
NUMERIC = [
    ("LinearRegressor", ROWS, THREE_SUMS | {"targets": 3, "post_transform": "SOFTMAX"}),
    ("LinearClassifier", ROWS, ONE_SUM),
    ("LinearClassifier", ROWS, ONE_SUM | {"post_transform": "LOGISTIC"}),
    ("LinearClassifier", ROWS.astype(np.int32), THREE_SUMS | {"classlabels_ints": [3, 1, 2]}),
    *(("SVMClassifier", ROWS, svc(kernel, [2, 5, 3])) for kernel in ("LINEAR", "POLY", "RBF", "SIGMOID")),
    ("SVMClassifier", ROWS, svc("RBF", [4, 5])),
    ("SVMClassifier", ROWS, svc("RBF", [4, 5, 1, 2]) | {"prob_a": [-3.0] * 6, "prob_b": numbers(6)}),
    (
        "SVMClassifier",
        ROWS,
        {"coefficients": numbers(9), "rho": [0.5], "classlabels_ints": [3, 1, 2], "kernel_params": [0.0] * 3},
    ),
    ("SVMRegressor", ROWS, machine("RBF", [4, 5]) | {"n_supports": 9}),
    ("SVMRegressor", ROWS, machine("POLY", [4, 5]) | {"n_supports": 9, "one_class": 1}),
    ("Scaler", ROWS.astype(np.float64), {"offset": numbers(3), "scale": [2.0, 3.0, 4.0]}),
    *(("Normalizer", ROWS, {"norm": norm}) for norm in ("MAX", "L1", "L2")),
    ("Binarizer", ROWS, {"threshold": 0.5}),
    (
        "Imputer",
        np.where(ROWS > 1, F("nan"), ROWS),
        {"imputed_value_floats": [7.0, 8.0, 9.0], "replaced_value_float": np.nan},
    ),
    ("Imputer", ROWS.astype(np.int64), {"imputed_value_int64s": [7], "replaced_value_int64": -1}),
    ("FeatureVectorizer", ROWS.astype(np.int64), {"inputdimensions": [5]}),
    ("OneHotEncoder", ROWS, {"cats_int64s": [1, -1, 7]}),
    (
        "LabelEncoder",
        ROWS.astype(np.int64),
        {"keys_int64s": [1, -1], "values_floats": [0.5, 2.0], "default_float": 9.0},
    ),
]


@pytest.mark.parametrize(("op", "x", "attributes"), NUMERIC, ids=[case[0] for case in NUMERIC])
def test_numeric_operators_agree_with_onnxruntime(runtime, op, x, attributes):
    model = model_of(op, x, attributes, outputs=2 if op.endswith("Classifier") else 1)
    assert_same(runtime.load(model).run({"x": x}).values(), peer(model).run(None, {"x": x}))


def tokens(**attributes):
    return {"mark": 0, "mincharnum": 1, "pad_value": "#"} | attributes


WORDS = text([list("abcabbca"), list("ccabacbb")])
GRAMS = {
    "pool_strings": list("abc" + "abbccaac" + "abcbca"),
    "ngram_counts": [0, 3, 11],
    "ngram_indexes": [8, 1, 0, 3, 2, 5, 4, 7, 6],
    "weights": numbers(9),
    "min_gram_length": 1,
    "max_gram_length": 3,
    "max_skip_count": 0,
}
TEXTUAL = [
    (ML, "LabelEncoder", LINES, {"keys_strings": ["", "a,b,,c"], "values_strings": ["none", "some"]}),
    (ML, "OneHotEncoder", WORDS, {"cats_strings": ["c", "a"]}),
    (ML, "OneHotEncoder", text(["a", np.nan, None]), {"cats_strings": ["nan", "a", "None"]}),
    (ML, "LinearClassifier", ROWS, THREE_SUMS | {"classlabels_strings": ["x", "y", "z"]}),
    (ML, "ZipMap", ROWS, {"classlabels_strings": ["x", "y", "z"]}),
    (ML, "ZipMap", ROWS[:, :2].copy(), {"classlabels_int64s": [4, 1]}),
    (ML, "ZipMap", ROWS[:0], {"classlabels_int64s": [4, 1, 0]}),
    (ML, "ZipMap", ROWS[0], {"classlabels_int64s": [4, 1, 0]}),
    ("", "StringNormalizer", LINES, {"case_change_action": "LOWER", "locale": "C"}),
    (
        "",
        "StringNormalizer",
        text(["Grüße", "é"]),
        {"case_change_action": "UPPER", "locale": "C.UTF-8", "stopwords": ["É"]},
    ),
    ("", "StringNormalizer", text(["a", "a"]), {"stopwords": ["a"], "is_case_sensitive": 1, "locale": "C"}),
    ("", "StringSplit", LINES, {"delimiter": ","}),
    ("", "StringSplit", LINES, {"maxsplit": 1}),
    *(
        ("", "RegexFullMatch", LINES, {"pattern": pattern})
        for pattern in (r"[\w ]+", r"\pL+ .*", "[[:alpha:],]*$")
    ),
    *(("", "TfIdfVectorizer", WORDS, GRAMS | {"mode": mode}) for mode in ("TF", "IDF", "TFIDF")),
    ("", "TfIdfVectorizer", WORDS, GRAMS | {"mode": "TF", "min_gram_length": 2, "max_skip_count": 2}),
    ("", "TfIdfVectorizer", WORDS[0], GRAMS | {"mode": "TF", "max_gram_length": 2, "max_skip_count": 50}),
    *(
        (MICROSOFT, "Tokenizer", LINES, tokens(tokenexp=pattern))
        for pattern in ("[a-zA-Z0-9_]+", r"\b\w\w+\b", "a|ab|abc", r"\p{L}+", ".", r"[^ ]+", "b*", r"^\S")
    ),
    (MICROSOFT, "Tokenizer", LINES[None], tokens(tokenexp="[a-z]+", mincharnum=3, mark=1)),
    (MICROSOFT, "Tokenizer", text(["", " "]), tokens(tokenexp="[a-z]+", mark=1)),
    (MICROSOFT, "Tokenizer", LINES, tokens(separators=[" ", "[.]", r"\?", ",+|e"], mincharnum=2)),
    (MICROSOFT, "Tokenizer", LINES, tokens(separators=[""], mark=1)),
    (MICROSOFT, "MurmurHash3", LINES, {"positive": 0, "seed": -7}),
    (MICROSOFT, "MurmurHash3", np.array([3, -(2**40)]), {}),
    (MICROSOFT, "MurmurHash3", ROWS, {"seed": 42}),
]


@pytest.mark.parametrize(("domain", "op", "x", "attributes"), TEXTUAL, ids=[case[1] for case in TEXTUAL])
def test_operators_on_text_agree_with_onnxruntime(ref, domain, op, x, attributes):
    model = model_of(op, x, attributes, 2 if op in ("StringSplit", "LinearClassifier") else 1, domain)
    assert_same(ref.load(model).run({"x": x}).values(), peer(model).run(None, {"x": x}))


def map_type(keys, values):
    return helper.make_map_type_proto(keys, helper.make_tensor_type_proto(values, []))


INT64, FLOAT, DOUBLE, STRING = TensorProto.INT64, TensorProto.FLOAT, TensorProto.DOUBLE, TensorProto.STRING


@pytest.mark.parametrize(
    ("op", "keys", "values", "x", "attributes", "expected"),
    [
        (
            "DictVectorizer",
            STRING,
            FLOAT,
            {"b": 2.5, "z": 1},
            {"string_vocabulary": ["a", "b"]},
            F([[0, 2.5]]),
        ),
        ("DictVectorizer", INT64, DOUBLE, {}, {"int64_vocabulary": [4, 1]}, np.zeros((1, 2))),
        ("DictVectorizer", INT64, STRING, {1: "x"}, {"int64_vocabulary": [4, 1]}, text([["", "x"]])),
        (
            "DictVectorizer",
            INT64,
            FLOAT,
            {9: 3.0, 4: 1e-40},
            {"int64_vocabulary": [4, 1, 4]},
            F([[1e-40, 0, 1e-40]]),
        ),
        ("CastMap", INT64, FLOAT, {}, {}, F([[]])),
        (
            "CastMap",
            INT64,
            FLOAT,
            {3: 2**24 + 1.0, 1: F(-2.5)},
            {"cast_to": "TO_INT64"},
            np.array([[-2, 2**24]]),
        ),
        ("CastMap", INT64, FLOAT, {7: 1.5, 2: -3.0}, {}, F([[-3, 1.5]])),
        ("CastMap", INT64, FLOAT, {1: 1.5}, {"cast_to": "TO_STRING"}, text([["1.500000"]])),
        (
            "CastMap",
            INT64,
            STRING,
            {2: "8", 0: "-1.9"},
            {"cast_to": "TO_INT64", "map_form": "SPARSE", "max_map": 4},
            np.array([[-1, 0, 8, 0]]),
        ),
    ],
)
def test_maps_become_rows(ref, op, keys, values, x, attributes, expected):
    model = ref.load(model_of(op, map_type(keys, values), attributes))
    for _ in range(2):  # A repeated run takes another path.
        assert_same(model.run({"x": x}).values(), [expected])


def test_a_map_that_passes_through_comes_back_as_a_dict(ref):
    model = ref.load(parse("g (map(int64, float) x) => (map(int64, float) y) { y = Identity(x) }"))
    y = model.run({"x": {4: 0.1, 1: 2.0}})["y"]
    assert type(y) is dict and y == {4: F(0.1), 1: F(2)}


@pytest.mark.parametrize(
    ("values", "x"), [(FLOAT, {1: 1.0, 4: 1e300}), (FLOAT, {1: 1.0, 4: 1e-50}), (INT64, {1: 2.0, 4: 0.5})]
)
def test_one_value_that_a_map_cannot_hold_is_refused(ref, values, x):
    model = ref.load(model_of("DictVectorizer", map_type(INT64, values), {"int64_vocabulary": [4, 1]}))
    with pytest.raises(TypeError, match="cannot hold"):
        model.run({"x": x})


def test_a_zip_map_gives_python_floats_that_are_the_callers_own(ref):
    model = ref.load(
        parse("""g (float[N,2] x) => (seq(map(int64, float)) y, seq(map(int64, float)) z) {
        y = ai.onnx.ml.ZipMap<classlabels_int64s=[4, 1]>(x) z = Identity(y) }""")
    )
    for _ in range(3):
        y, z = model.run({"x": F([[0.5, 2]])}).values()
        assert y == z == [{4: 0.5, 1: 2.0}]
        assert type(y) is list and type(y[0]) is dict and type(y[0][4]) is float
        y[0].clear()
        assert z[0]


def test_text_at_both_ends_leaves_one_run_of_numeric_nodes(ref):
    model = parse("""g (float[N,1] a, string[N] s) => (string[N] label, float[N,2] scores) {
        scaled = ai.onnx.ml.Scaler<offset=[1.0], scale=[2.0]>(a)
        hot = ai.onnx.ml.OneHotEncoder<cats_strings=["p", "q"]>(s)
        x = Concat<axis=1>(scaled, hot)
        label, raw = ai.onnx.ml.LinearClassifier<classlabels_strings=["no", "yes"], intercepts=[0.0, 0.0],
            coefficients=[1.0, 0.0, 0.0, 0.0, 5.0, -5.0]>(x)
        scores = Neg(raw) }""")
    loaded, feeds = ref.load(model), {"a": F([[2], [2]]), "s": text(["p", "q"])}
    assert_same(loaded.run(feeds).values(), peer(model).run(None, feeds))
    order = [node.op.name for node in loaded.graph.nodes]
    assert order == ["OneHotEncoder", "Scaler", "Concat", "LinearClassifier", "Neg", "ClassNames"]


@pytest.mark.parametrize(
    ("op", "attributes", "cause"),
    [
        (
            "LinearRegressor",
            {"coefficients": numbers(5), "targets": 2},
            "5 entries, which do not make 2 equal",
        ),
        ("LinearRegressor", {"coefficients": numbers(3), "targets": 0}, "'targets' takes a count"),
        ("LinearClassifier", THREE_SUMS | {"classlabels_ints": [1, 2]}, "'intercepts' has 3 entries"),
        ("SVMClassifier", svc("RBF", [2, 2]) | {"vectors_per_class": [2, 3]}, "'coefficients' has 4 entries"),
        ("SVMClassifier", svc("RBF", [2, 2]) | {"vectors_per_class": [5, -1]}, "takes counts, got -1"),
        ("SVMClassifier", svc("RBF", [2, 2]) | {"vectors_per_class": [4]}, "one for each class"),
        ("SVMClassifier", svc("RBF", [2, 2, 2]) | {"rho": [0.0]}, "one for each pair"),
        ("SVMClassifier", svc("RBF", [2, 2]) | {"prob_a": [1.0]}, "'prob_b' has 0 entries"),
        ("SVMRegressor", machine("RBF", [2, 2]) | {"n_supports": 6}, "'coefficients' has 4 entries"),
        ("LabelEncoder", {"keys_floats": [1.0, 2.0], "values_int64s": [1]}, "one for each key"),
        ("OneHotEncoder", {}, "needs exactly one of cats_int64s, cats_strings"),
    ],
)
def test_tables_that_do_not_fit_are_refused_at_load(ref, op, attributes, cause):
    with pytest.raises(ModelError, match=cause):
        ref.load(model_of(op, ROWS, attributes))


@pytest.mark.parametrize(
    ("domain", "op", "x", "attributes", "kind", "cause"),
    [
        (ML, "LinearRegressor", ROWS, {"coefficients": [1.0, 2.0]}, ShapeError, "takes 2 features"),
        (
            ML,
            "SVMRegressor",
            ROWS[:, :2],
            machine("RBF", [1, 1]) | {"n_supports": 2},
            ShapeError,
            "3 features",
        ),
        (ML, "Scaler", ROWS, {"offset": [1.0, 2.0], "scale": [1.0, 2.0]}, ShapeError, "one for each feature"),
        (
            ML,
            "OneHotEncoder",
            np.array([1, 5]),
            {"cats_int64s": [1], "zeros": 0},
            OutOfRangeError,
            "none of the",
        ),
        (ML, "OneHotEncoder", ROWS, {"cats_strings": ["a"]}, DTypeError, "cats_int64s"),
        (ML, "ZipMap", ROWS, {"classlabels_int64s": [1, 2]}, ShapeError, "each of the 2 labels"),
        ("", "RegexFullMatch", LINES, {"pattern": "(?=a)"}, ArgumentError, "not a pattern that RE2 takes"),
        (
            "",
            "TfIdfVectorizer",
            WORDS,
            GRAMS | {"mode": "TF", "ngram_counts": [0, 4]},
            ArgumentError,
            "no whole number",
        ),
        (
            "",
            "TfIdfVectorizer",
            WORDS,
            GRAMS | {"mode": "TF", "ngram_indexes": [-1] * 9},
            ArgumentError,
            "from 0 on",
        ),
        (MICROSOFT, "Tokenizer", LINES, tokens(), ArgumentError, "either separators or tokenexp"),
    ],
)
def test_bad_input_is_named(runtime, domain, op, x, attributes, kind, cause):
    with pytest.raises(kind, match=cause):
        results(runtime, op, x, attributes, domain=domain)


def test_a_pattern_that_would_backtrack_for_ever_does_not():
    op = Op("RegexFullMatch", pattern="(a+)+b")
    assert kernelbay.runtime.run(op, [text(["a" * 5000, "aab"])]).tolist() == [False, True]


def test_plain_patterns_find_what_re2_finds():
    import re2

    sample = "Été: a_b-c [x] 12.5% (y)\\z\n\tw?! #@ aa"
    for pattern in (
        r"[a-zA-Z0-9_]+",
        r"\b\w+\b",
        r"[^a-z\]]+",
        r"\d\.\d+",
        r"[\w\-]\w",
        r"\(",
        r"[\\.?!]+",
        " ",
    ):
        assert compiled_pattern(pattern).findall(sample) == re2.findall(pattern, sample), pattern


COUNTER = """TfIdfVectorizer<mode="TF", min_gram_length=1, max_gram_length=2, max_skip_count=1,
    ngram_counts=[0, 3], ngram_indexes=[0, 1, 2, 3], pool_strings=["red", "a", "ab", "fox", "the"]>"""
WORDS_OF = 'com.microsoft.Tokenizer<mark=0, mincharnum=1, pad_value="#", tokenexp="[a-z]+">'
FLAT = "all = Constant<value_ints=[-1]>() flat = Reshape(x, all)"
LOWER = 'StringNormalizer<case_change_action="LOWER", locale="C"'


@pytest.mark.parametrize(
    ("columns", "nodes", "steps"),
    [
        (1, f"{FLAT} low = {LOWER}>(flat) t = {WORDS_OF}(low) rows = Flatten(t)", ["CountTokens"]),
        (2, f"{FLAT} rows = {WORDS_OF}(flat)", ["CountTokens"]),
        (1, f"t = {WORDS_OF}(x) rows = Flatten(t)", ["CountTokens"]),
        (
            1,
            f'{FLAT} low = {LOWER}, stopwords=["a,b,,c"]>(flat) rows = {WORDS_OF}(low)',
            ["Reshape", "StringNormalizer", "CountTokens"],
        ),
        (2, f"t = {WORDS_OF}(x) rows = Flatten(t)", ["Tokenizer", "Flatten", "TfIdfVectorizer"]),
        (1, f"t = {WORDS_OF}(x) rows = Flatten<axis=0>(t)", ["Tokenizer", "Flatten", "TfIdfVectorizer"]),
        (1, f"{FLAT} rows = {WORDS_OF.replace('#', 'a')}(flat)", ["Reshape", "Tokenizer", "TfIdfVectorizer"]),
    ],
)
def test_the_nodes_that_count_words_are_joined_where_that_changes_nothing(ref, columns, nodes, steps):
    source = parse(f"g (string[N,{columns}] x) => (float[] y) {{ {nodes} y = {COUNTER}(rows) }}")
    model = ref.load(source)
    assert [node.op.name for node in model.graph.nodes] == steps
    for texts in (np.resize(LINES, 300), LINES[:2], LINES[:2], text(["the", "fox"])):
        feeds = {"x": texts.reshape(-1, columns)}
        assert_same(model.run(feeds).values(), peer(source).run(None, feeds))


def test_a_repeated_run_on_text_still_checks_and_names_its_errors(ref):
    model = ref.load(model_of("OneHotEncoder", text(["a"]), {"cats_strings": ["a", "b"], "zeros": 0}))
    for letter in "abab":
        assert model.run({"x": text([letter])})["y0"].tolist() == [[letter == "a", letter == "b"]]
    with pytest.raises(OutOfRangeError, match=r"OneHotEncoder \(node 'the node'\): 'c' is none of"):
        model.run({"x": text(["c"])})
    with pytest.raises(kernelbay.RunCancelled):
        model.run({"x": text(["a"])}, should_stop=iter([False, True]).__next__)
