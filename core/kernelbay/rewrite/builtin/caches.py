"""New keys are rotated on their way into the cache: CacheAppend(RotaryEmbedding(K)) is one pass."""

from kernelbay.ops.fused import DOMAIN
from kernelbay.ops.op import Op
from kernelbay.rewrite.patterns import node
from kernelbay.rewrite.rules import EmitValue, rule
from kernelbay.tracing.dataflow import Apply, Value


@rule(
    node(
        "kernelbay.CacheAppend",
        node("RotaryEmbedding", "new", "cos", "sin", "positions", name="rotation"),
        ...,
        name="append",
    )
)
def rotary_append(
    emit: EmitValue,
    new: Value,
    cos: Value,
    sin: Value,
    positions: Value | None,
    rotation: Apply,
    append: Apply,
) -> Value | None:
    heads = append.attributes["num_heads"]
    if positions is None or rotation.attributes["num_heads"] != heads:
        return None
    op = Op(
        "RotaryCacheAppend", domain=DOMAIN, num_heads=heads, interleaved=rotation.attributes["interleaved"]
    )
    return emit(op, new, *append.inputs[1:], cos, sin, positions)
