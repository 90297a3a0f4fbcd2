"""Measuring a model on minibatches."""

from cntk.eval.evaluator import Evaluator

__all__ = ["Evaluator"]
