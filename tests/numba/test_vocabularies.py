"""The native hash table for texts and n-grams, against the reference."""

import numpy as np
import pytest
from onnx import TensorProto, helper

from kernelbay import Op, OutOfRangeError

ML = "ai.onnx.ml"
rng = np.random.default_rng(0)

# They differ only by a NUL, by a byte at the edge of a word, or by how a character is written.
AWKWARD = ["", "\0", "\0\0", "a", "a\0", "\0a", "é", "e\u0301", "😀", "\ud83d\ude00", "\udc80", "nan", "None"]
AWKWARD += ["x" * length + end for length in (6, 7, 8, 15, 16, 300) for end in "ab"]
WORDS = AWKWARD + [f"word{number}" for number in range(5000)]


def drawn(words, *shape):
    return np.array(words, object)[rng.integers(len(words), size=shape)]


@pytest.mark.parametrize("keys", [WORDS[::2], WORDS[1::2], AWKWARD * 2, ["a"]], ids=len)
def test_each_text_gets_the_value_of_its_last_key(agree, keys):
    texts = drawn([*WORDS, *AWKWARD * 100, *[None, np.nan, b"a", b"\x80", 7] * 50], 40, 500)
    numbers = list(range(len(keys)))
    for x in (texts, texts.T, texts[3], np.array(["a"] * 256, object)):
        agree(Op("LabelEncoder", domain=ML, keys_strings=keys, values_int64s=numbers), x)
        agree(Op("LabelEncoder", domain=ML, keys_strings=keys, values_strings=keys[::-1]), x)
        agree(Op("CategoryMapper", domain=ML, cats_strings=keys, cats_int64s=numbers), x)


@pytest.mark.parametrize("categories", [AWKWARD[::2], AWKWARD * 2, ["a"]], ids=len)
def test_each_text_sets_the_place_of_its_last_category(agree, categories):
    texts = drawn([*AWKWARD, None, np.nan, b"a", 7], 40, 50)
    for x in (texts, texts.T):
        agree(Op("OneHotEncoder", domain=ML, cats_strings=categories), x)


def test_a_text_of_no_category_is_named_where_that_is_an_error(runtime):
    op = Op("OneHotEncoder", domain=ML, cats_strings=["a", "b"], zeros=0)
    texts = np.array([["a", "b"]] * 200, object).T
    assert runtime.run(op, [texts], backend="numba").tolist() == [[[1, 0]] * 200, [[0, 1]] * 200]
    texts[1, 70] = "c"
    with pytest.raises(OutOfRangeError, match="'c' is none of the 2 categories"):
        runtime.run(op, [texts], backend="numba")


def test_no_keys_give_the_default(agree):
    agree(Op("CategoryMapper", domain=ML, default_int64=5), drawn(WORDS, 300))


def test_a_subclass_of_str_counts_as_its_characters(runtime):
    class Wide(str):
        def encode(self, encoding="utf-16", errors="strict"):
            return super().encode(encoding, errors)

    op = Op("LabelEncoder", domain=ML, keys_strings=["a", "a\0", "b"], values_int64s=[1, 2, 3])
    texts = np.array([Wide("a"), "a\0", "b"] * 100, object)
    assert runtime.run(op, [texts], backend="numba").tolist() == [1, 2, 3] * 100


def ngram_counter(tokens, *, shortest, longest, skipped, mode="TF"):
    """Some 1-grams, 2-grams and 3-grams of the tokens, with repeats among them and among their columns."""
    counts = [len(tokens) // 2, 60, 200]
    pool = drawn(tokens, counts[0] + 2 * counts[1] + 3 * counts[2]).tolist()
    return Op(
        "TfIdfVectorizer",
        mode=mode,
        min_gram_length=shortest,
        max_gram_length=longest,
        max_skip_count=skipped,
        ngram_counts=[0, counts[0], counts[0] + 2 * counts[1]],
        ngram_indexes=rng.integers(150, size=sum(counts)).tolist(),
        weights=(rng.integers(1, 64, size=sum(counts)) / 8).tolist(),
        **{"pool_strings" if isinstance(tokens[0], str) else "pool_int64s": pool},
    )


@pytest.mark.parametrize("mode", ["TF", "IDF", "TFIDF"])
@pytest.mark.parametrize(("shortest", "longest", "skipped"), [(1, 1, 0), (1, 3, 0), (2, 2, 3), (2, 5, 2**62)])
@pytest.mark.parametrize(
    ("tokens", "dtype"),
    [(AWKWARD[:12], object), (list(range(-6, 6)), np.int32), ([n << 40 for n in range(-6, 6)], np.int64)],
)
def test_ngrams_are_counted(agree, tokens, dtype, shortest, longest, skipped, mode):
    op = ngram_counter(tokens[:-2], shortest=shortest, longest=longest, skipped=skipped, mode=mode)
    x = drawn(tokens, 300, 25).astype(dtype)
    for rows in (x, x[:25].T, x[0], x[:, :2], x[:3, :1]):
        agree(op, rows)


def test_a_saved_model_keeps_its_vocabulary(runtime, tmp_path):
    words = WORDS[-1000:]
    node = helper.make_node(
        "LabelEncoder", ["x"], ["y"], domain=ML, keys_strings=words, values_strings=words[::-1]
    )
    x_info, y_info = (helper.make_tensor_value_info(name, TensorProto.STRING, ["n"]) for name in "xy")
    graph = helper.make_graph([node], "encoder", [x_info], [y_info])
    model = runtime.load(helper.make_model(graph, opset_imports=[helper.make_opsetid(ML, 2)]))
    feeds = {"x": np.array(words, object)}
    assert model.run(feeds)["y"].tolist() == words[::-1]
    model.save(tmp_path / "encoder.kbay", [feeds])
    saved = runtime.load_saved(tmp_path / "encoder.kbay")
    assert saved.run(feeds)["y"].tolist() == words[::-1]
    assert not any(step.choice.chosen.entry.is_reference for step in saved.explain(feeds).steps)
