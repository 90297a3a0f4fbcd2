"""What training and testing report. They have no gradients."""

from collections.abc import Sequence

from cntk._types import Operand
from cntk.axis import Axis, axis_attribute
from cntk.ops._building import composite, primitive
from cntk.ops.functions import Function

__all__ = ["classification_error", "edit_distance_error", "ndcg_at_1"]


def classification_error(
    output_vector: Operand, target_vector: Operand, axis: int | Axis = -1, topN: int = 1, name: str = ""
) -> Function:
    """1 for a sample whose target is not among the `topN` best scores, and otherwise 0.

    With classes along one of several axes, it is the share of the positions that are wrong. With `topN` above 1, it is
    one count for the whole batch.
    """
    return composite("ClassificationError", [output_vector, target_vector], name, axis=axis_attribute(axis), topN=topN)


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
