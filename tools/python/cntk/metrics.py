"""What training and testing report. They have no gradients."""

import math
from collections.abc import Sequence

from cntk import ops
from cntk._types import Operand
from cntk.axis import Axis, axis_attribute
from cntk.ops._building import block, primitive, scores_and_targets
from cntk.ops.functions import Function

__all__ = ["classification_error", "edit_distance_error", "ndcg_at_1"]


def classification_error(
    output_vector: Operand, target_vector: Operand, axis: int | Axis = -1, topN: int = 1, name: str = ""
) -> Function:
    """1 for a sample whose target is not among the `topN` best scores, and otherwise 0.

    With classes along one of several axes, it is the share of the positions that are wrong. With `topN` above 1, it is
    one count for the whole batch.
    """
    operands = scores_and_targets(output_vector, target_vector)
    is_last_axis = axis_attribute(axis) == 0
    if topN < 1 or (topN > 1 and not is_last_axis):
        raise ValueError(f"topN can't be {topN} along the axis {axis}")
    if topN > 1:
        return primitive("ClassificationError", [*operands, topN], name)

    def of_vector(scores: Operand, target: Operand) -> Function:
        return 1 - ops.reduce_sum(target * ops.hardmax(scores), -1)

    def of_positions(scores: Operand, target: Operand) -> Function:
        is_best = ops.equal(scores, ops.reduce_max(scores, axis))
        return ops.reduce_mean(ops.reduce_max(ops.not_equal(is_best, target), axis))

    is_vector = is_last_axis and math.prod(operands[0].shape[:-1]) == 1
    return block("ClassificationError", of_vector if is_vector else of_positions, operands, name)


def edit_distance_error(
    input_a: Operand,
    input_b: Operand,
    subPen: float = 1,
    delPen: float = 1,
    insPen: float = 1,
    squashInputs: bool = False,
    tokensToIgnore: Sequence[int] = (),
    name: str = "",
) -> Function:
    """The edits between the best tokens of two sequences. `squashInputs` counts a run of one token once."""
    return primitive(
        "EditDistanceError",
        [input_a, input_b],
        name,
        SubstitutionPenalty=float(subPen),
        DeletionPenalty=float(delPen),
        InsertionPenalty=float(insPen),
        SquashInputs=bool(squashInputs),
        TokensToIgnore=[int(token) for token in tokensToIgnore],
    )


def ndcg_at_1(output: Operand, gain: Operand, group: Operand, name: str = "") -> Function:
    """The gain of each group's best-scored sample, as a percentage of the best gain, times the number of samples."""
    return primitive("NDCG", [output, gain, group], name)
