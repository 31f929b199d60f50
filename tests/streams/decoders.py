"""Tiny decoders in each form that exporters write, and the plain runs that a stream is held to."""

import numpy as np
import onnx.parser

from graph.helpers import REFERENCE

HEADS, KEY_HEADS, SIZE = 4, 2, 16
WORDS, POSITIONS = 11, 300
KEY, VALUE = "past_key_values.0.key", "past_key_values.0.value"


def _model(text, **shapes):
    """A model whose constants are random floats of the shapes given."""
    header = '<ir_version: 10, opset_import: ["": 23, "com.microsoft": 1]>'
    model = onnx.parser.parse_model(f"{header} {text}")
    random = np.random.default_rng(0)
    for name, shape in shapes.items():
        weights = random.standard_normal(shape, np.float32) / 4
        model.graph.initializer.append(onnx.numpy_helper.from_array(weights, name))
    return model


def _decoder(attention, head_size=SIZE, **shapes):
    """`attention` makes y, [batch, tokens, width], and the present caches from q, k and v."""
    past = f"float[batch, {KEY_HEADS}, past, {head_size}]"
    present = f"float[batch, {KEY_HEADS}, total, {head_size}]"
    text = f"""decoder (
            int64[batch, tokens] input_ids, int64[batch, total] attention_mask,
            {past} "{KEY}", {past} "{VALUE}"
        ) => (float[batch, tokens, {WORDS}] logits, {present} "present.0.key", {present} "present.0.value")
        <int64[1] one = {{1}}, int64 unit = {{1}}, int64[2] middle = {{1, 2}}> {{
            x = Gather(words, input_ids)
            q = MatMul(x, to_q)  k = MatMul(x, to_k)  v = MatMul(x, to_v)
            {attention}
            logits = MatMul(y, to_words)
        }}"""
    width, key_width = HEADS * SIZE, KEY_HEADS * SIZE
    projections = {"to_q": (8, width), "to_k": (8, key_width), "to_v": (8, key_width)}
    return _model(text, words=(WORDS, 8), to_words=(width, WORDS), **projections, **shapes)


def with_concat(window=None, slices_positions=False):
    """As optimum writes it, with a table of positions. With `window`, only so many rows are handed on."""
    placed = "Gather(positions, places)"
    if slices_positions:
        placed = "Slice(positions, past_shape, end, first)"
    handed_on = "Identity({})"
    if window:
        handed_on = "Slice({}, oldest, far, two)"
    return _decoder(
        f"""
        by_key_head = Constant<value_ints = [0, 0, {KEY_HEADS}, {SIZE}]>()
        grouped = Constant<value_ints = [0, 0, {KEY_HEADS}, {HEADS // KEY_HEADS}, {SIZE}]>()
        joined = Constant<value_ints = [0, 0, -1]>()
        oldest = Constant<value_ints = [{-(window or 0)}]>()
        far = Constant<value_ints = [1000000]>()  two = Constant<value_ints = [2]>()
        zero = Constant<value_int = 0>()  hidden = Constant<value_float = -10000.0>()
        past_shape = Shape<start = 2, end = 3>("{KEY}")  past_rows = Squeeze(past_shape)
        new_shape = Shape<start = 1, end = 2>(input_ids)  new_rows = Squeeze(new_shape)
        rows = Add(past_rows, new_rows)
        places = Range(past_rows, rows, unit)
        end = Add(past_shape, new_shape)  front = Constant<value_ints = [0]>()
        first = Unsqueeze(zero, front)
        [where] placed = {placed}  k1 = Add(k, placed)
        k2 = Reshape(k1, by_key_head)  k3 = Transpose<perm = [0, 2, 1, 3]>(k2)
        v2 = Reshape(v, by_key_head)  v3 = Transpose<perm = [0, 2, 1, 3]>(v2)
        keys = Concat<axis = -2>("{KEY}", k3)  values = Concat<axis = -2>("{VALUE}", v3)
        "present.0.key" = {handed_on.format("keys")}  "present.0.value" = {handed_on.format("values")}
        q2 = Reshape(q, grouped)  q3 = Transpose<perm = [0, 2, 3, 1, 4]>(q2)
        keys2 = Unsqueeze(keys, two)  keys3 = Transpose<perm = [0, 1, 2, 4, 3]>(keys2)
        scores = MatMul(q3, keys3)
        all_places = Range(zero, rows, unit)  own_places = Unsqueeze(places, one)
        is_earlier = LessOrEqual(all_places, own_places)
        last_rows = Neg(rows)  mask_start = Reshape(last_rows, one)
        mask = Slice(attention_mask, mask_start, far, one)  is_real = Cast<to = 9>(mask)
        inner = Constant<value_ints = [1, 2, 3]>()  is_real2 = Unsqueeze(is_real, inner)
        is_seen = And(is_earlier, is_real2)  masked = Where(is_seen, scores, hidden)
        weights = Softmax(masked)  values2 = Unsqueeze(values, two)  y1 = MatMul(weights, values2)
        y2 = Transpose<perm = [0, 3, 1, 2, 4]>(y1)  y = Reshape(y2, joined)
        """,
        positions=(POSITIONS, KEY_HEADS * SIZE),
    )


def with_attention(causal=1):
    return _decoder(
        f"""
        is_real = Cast<to = 9>(attention_mask)  mask = Unsqueeze(is_real, middle)
        y, "present.0.key", "present.0.value" = Attention<
            q_num_heads = {HEADS}, kv_num_heads = {KEY_HEADS}, is_causal = {causal}
        >(q, k, v, mask, "{KEY}", "{VALUE}")
        """
    )


def with_group_query_attention(window=-1):
    """As the model builder writes it, which leaves the head size open."""
    return _decoder(
        f"""
        counts = ReduceSum<keepdims = 0>(attention_mask, one)  last = Sub(counts, one)
        last_keys = Cast<to = 6>(last)
        mask_shape = Shape(attention_mask)  width = Gather(mask_shape, unit)  capacity = Cast<to = 6>(width)
        y, "present.0.key", "present.0.value" = com.microsoft.GroupQueryAttention<
            num_heads = {HEADS}, kv_num_heads = {KEY_HEADS}, do_rotary = 1, local_window_size = {window}
        >(q, k, v, "{KEY}", "{VALUE}", last_keys, capacity, cos, sin)
        """,
        head_size="kv_cache_dim",
        cos=(POSITIONS, SIZE // 2),
        sin=(POSITIONS, SIZE // 2),
    )


def with_lengths_fed():
    """GroupQueryAttention with no mask, which is fed each entry's number of real rows."""
    model = with_group_query_attention()
    graph = model.graph
    graph.input[1].CopyFrom(onnx.helper.make_tensor_value_info("lengths", onnx.TensorProto.INT64, ["batch"]))
    for cache in graph.input[2:]:
        cache.type.tensor_type.shape.dim[3].dim_value = SIZE
    nodes = [node for node in graph.node if node.output[0] not in ("counts", "mask_shape", "width")]
    nodes[4:4] = [
        onnx.helper.make_node("Identity", ["lengths"], ["counts"]),
        onnx.helper.make_node("ReduceMax", ["lengths"], ["width"], keepdims=0),
    ]
    graph.CopyFrom(onnx.helper.make_graph(nodes, graph.name, graph.input, graph.output, graph.initializer))
    return model


def merged():
    """As optimum merges a translator's two decoders. Later runs give no true keys for the encoder."""
    names = [f"{side}.key" for side in ("decoder", "encoder")]
    pasts = [f'"past_key_values.0.{name}"' for name in names]
    results = ", ".join(["logits", *(f'"present.0.{name}"' for name in names)])
    embed = "x = Gather(words, input_ids)  new = Unsqueeze(x, one)"

    def attend(encoder_keys):
        return f"""
            own = Attention(new, "present.0.decoder.key", "present.0.decoder.key")
            both = Attention(own, {encoder_keys}, {encoder_keys})  logits = Squeeze(both, one)"""

    text = f"""merged (
            int64[batch, tokens] input_ids, float[batch, frames, 8] encoder_hidden_states,
            float[batch, 1, past, 8] {pasts[0]}, float[batch, 1, frames, 8] {pasts[1]},
            bool[1] use_cache_branch
        ) => ({results}) <int64[1] one = {{1}}> {{
            {results} = If(use_cache_branch) <
                then_branch = later () => ({results}) {{
                    {embed}  "present.0.decoder.key" = Concat<axis = 2>({pasts[0]}, new)
                    "present.0.encoder.key" = Constant<value = float[0, 1, 1, 8] {{}}>()
                    {attend(pasts[1])}
                }},
                else_branch = first () => ({results}) {{
                    {embed}  "present.0.decoder.key" = Identity(new)
                    "present.0.encoder.key" = Unsqueeze(encoder_hidden_states, one)
                    {attend('"present.0.encoder.key"')}
                }}
            >
        }}"""
    return _model(text, words=(WORDS, 8))


def recurrent():
    """As Silero VAD keeps its state, with the batch second and no labels."""
    text = """recurrent (float[?, 8] input, float[2, ?, 8] state)
            => (float[?, 8] output, float[2, ?, 8] stateN) {
        mixed = MatMul(state, weights)  summed = Add(mixed, input)  stateN = Tanh(summed)
        first = Constant<value_int = 0>()  output = Gather(stateN, first)
    }"""
    return _model(text, weights=(8, 8))


def feeds_at(position, tokens=1, batch=1, padding=None):
    """The feeds for a run after so many positions. `padding` is a slice of the last entry's mask."""
    mask = np.ones((batch, position + tokens), np.int64)
    if padding is not None:
        mask[-1, padding] = 0
    ids = np.random.default_rng(position).integers(WORDS, size=(batch, tokens))
    return {"input_ids": ids, "attention_mask": mask}


class PlainRuns:
    """Carries a decoder's caches by hand from one run on the reference to the next."""

    def __init__(self, source, batch=1):
        self._model = REFERENCE.load(source)
        self.caches = dict.fromkeys((KEY, VALUE), np.zeros((batch, KEY_HEADS, 0, SIZE), np.float32))

    def run(self, feeds):
        results = self._model.run(feeds | self.caches)
        self.caches = {name: results.pop(name.replace("past_key_values", "present")) for name in self.caches}
        return results

    def rewind(self, positions):
        self.caches = {name: cache[:, :, :-positions] for name, cache in self.caches.items()}
