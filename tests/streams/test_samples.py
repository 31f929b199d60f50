"""A decoder's made-up caches agree with its mask, its tokens and its heads."""

import numpy as np
import pytest

from graph.helpers import REFERENCE
from streams import decoders
from streams.decoders import KEY, KEY_HEADS, SIZE, VALUE

FORMS = [decoders.with_group_query_attention, decoders.with_concat, decoders.with_attention]


@pytest.mark.parametrize("make", FORMS)
@pytest.mark.parametrize(
    ("shapes", "given", "batch", "rows", "tokens"),
    [
        ({}, {}, 1, 0, 16),
        ({"batch": 2, "tokens": 3}, {}, 2, 0, 3),
        ({"past": 7, "tokens": 1}, {}, 1, 7, 1),
        ({"total": 20}, {}, 1, 4, 16),
        ({KEY: (2, KEY_HEADS, 5, SIZE)}, {}, 2, 5, 16),
        ({}, {"input_ids": np.ones((2, 3), np.int64)}, 2, 0, 3),
        ({}, decoders.feeds_at(6, tokens=2), 1, 6, 2),
    ],
)
def test_a_decoder_takes_its_samples(make, shapes, given, batch, rows, tokens):
    model = REFERENCE.load(make())
    feeds = model.sample_feeds(shapes, given)
    assert {name: feed.shape for name, feed in feeds.items()} == {
        "input_ids": (batch, tokens),
        "attention_mask": (batch, rows + tokens),
        KEY: (batch, KEY_HEADS, rows, SIZE),
        VALUE: (batch, KEY_HEADS, rows, SIZE),
    }
    assert model.run(feeds)["present.0.key"].shape == (batch, KEY_HEADS, rows + tokens, SIZE)


def test_one_label_for_every_length_is_meant_for_the_tokens():
    source = decoders.with_concat()
    for declared in source.graph.input:
        declared.type.tensor_type.shape.dim[2 if "past" in declared.name else 1].dim_param = "sequence"
    feeds = REFERENCE.load(source).sample_feeds({"sequence": 5})
    assert [feed.shape for feed in feeds.values()] == [(1, 5), (1, 5), *[(1, KEY_HEADS, 0, SIZE)] * 2]


def test_the_reports_need_no_feeds():
    model = REFERENCE.load(decoders.with_group_query_attention())
    assert "CacheAppend" in str(model.explain())
    assert model.verify().passed
