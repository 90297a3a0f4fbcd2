"""Additive attention."""

from typing import Any

from cntk import ops
from cntk._types import Operand
from cntk.default_options import default_override_or, resolve_all
from cntk.initializer import glorot_uniform
from cntk.layers.blocks import Stabilizer
from cntk.layers.layers import Dense
from cntk.layers.sequence import PastValueWindow
from cntk.ops import sequence
from cntk.ops._building import named
from cntk.ops.functions import Function
from cntk.variables import Variable


def AttentionModel(
    attention_dim: int,
    attention_span: int | None = None,
    attention_axis: int | None = None,
    init: Any = default_override_or(glorot_uniform()),
    go_backwards: Any = default_override_or(False),
    enable_self_stabilization: Any = default_override_or(True),
    name: str = "",
) -> Function:
    """A layer `(encoder states, decoder state) ->` a weighted sum of the former. The weights are "attention_weights".

    With a span and an axis, it sees only the last frames of the encoder, or the first if it goes backwards, and the
    result keeps that axis with the size 1.
    """
    init, go_backwards, stabilizes = resolve_all(
        AttentionModel, init=init, go_backwards=go_backwards, enable_self_stabilization=enable_self_stabilization
    )
    if (attention_span is None) != (attention_axis is None) or (attention_span is not None and attention_span < 1):
        raise ValueError("attention_span, which must be positive, and attention_axis go together")
    to_key, to_query, to_score = (
        Stabilizer(4, stabilizes) >> Dense(size, None, init, input_rank=1, bias=False)
        for size in (attention_dim, attention_dim, 1)
    )
    stabilize = Stabilizer(4, stabilizes)
    axis = attention_axis or 0

    def frames_and_mask(states: Operand) -> tuple[Operand, Operand]:
        if attention_span is not None:
            frames, mask = PastValueWindow(attention_span, axis, go_backwards)(states).outputs
            return frames, mask
        frames, mask = sequence.unpack(states, 0).outputs
        return frames, ops.expand_dims(mask, -1)

    @Function
    def attend(encoder_hidden_state: Variable, decoder_hidden_state: Variable) -> Any:
        frames, mask = frames_and_mask(encoder_hidden_state)
        keys, values, mask = (
            sequence.broadcast_as(each, decoder_hidden_state) for each in (to_key(frames), frames, mask)
        )
        scores = to_score(ops.tanh(to_query(decoder_hidden_state) + keys))
        weights = ops.alias(ops.softmax(ops.element_select(mask, scores, -1e30), axis), "attention_weights")
        return stabilize(ops.reduce_sum(values * weights, axis, keepdims=attention_span is not None))

    return named(attend, name)
