"""Operations on each element. Their operands broadcast as in NumPy."""

import functools
from typing import Any

from cntk._types import Operand
from cntk.ops._building import all_outputs, block, composite, primitive, variables_of
from cntk.ops.functions import Function

__all__ = [
    "abs",
    "acos",
    "asin",
    "asinh",
    "atan",
    "atanh",
    "ceil",
    "clip",
    "cos",
    "cosh",
    "element_and",
    "element_divide",
    "element_max",
    "element_min",
    "element_not",
    "element_or",
    "element_select",
    "element_times",
    "element_xor",
    "elu",
    "equal",
    "exp",
    "floor",
    "greater",
    "greater_equal",
    "hard_sigmoid",
    "leaky_relu",
    "less",
    "less_equal",
    "log",
    "log_add_exp",
    "mean",
    "minus",
    "negate",
    "not_equal",
    "ones_like",
    "param_relu",
    "plus",
    "pow",
    "reciprocal",
    "relu",
    "round",
    "selu",
    "sigmoid",
    "sin",
    "sinh",
    "softplus",
    "softsign",
    "sqrt",
    "square",
    "straight_through_impl",
    "sum",
    "tan",
    "tanh",
    "zeros_like",
]


def _chain(operation: Any, operands: tuple[Operand, ...], name: str) -> Function:
    """Joins two or more operands, the last of which may be the name."""
    if isinstance(operands[-1], str):
        if name or len(operands) < 3:
            raise TypeError(f"expected two or more operands and one name, but the last operand is {operands[-1]!r}")
        operands, name = operands[:-1], operands[-1]
    *leading, last = variables_of(operands)
    joined: Function = operation([functools.reduce(lambda a, b: operation([a, b], ""), leading), last], name)
    return joined


def plus(arg1: Operand, arg2: Operand, *more: Operand, name: str = "") -> Function:
    """The sum of two or more operands."""
    return _chain(functools.partial(primitive, "Plus"), (arg1, arg2, *more), name)


def element_times(arg1: Operand, arg2: Operand, *more: Operand, name: str = "") -> Function:
    """The product of two or more operands."""
    return _chain(functools.partial(primitive, "ElementTimes"), (arg1, arg2, *more), name)


def log_add_exp(arg1: Operand, arg2: Operand, *more: Operand, name: str = "") -> Function:
    """log(exp(arg1) + exp(arg2) + ...), without overflow."""
    return _chain(functools.partial(primitive, "LogPlus"), (arg1, arg2, *more), name)


def element_max(arg1: Operand, arg2: Operand, *more: Operand, name: str = "") -> Function:
    """The largest of two or more operands."""
    return _chain(functools.partial(composite, "ElementMax"), (arg1, arg2, *more), name)


def element_min(arg1: Operand, arg2: Operand, *more: Operand, name: str = "") -> Function:
    """The smallest of two or more operands."""
    return _chain(functools.partial(composite, "ElementMin"), (arg1, arg2, *more), name)


def minus(left: Operand, right: Operand, name: str = "") -> Function:
    return primitive("Minus", [left, right], name)


def less(left: Operand, right: Operand, name: str = "") -> Function:
    """1 where left < right, and 0 elsewhere."""
    return primitive("Less", [left, right], name)


def less_equal(left: Operand, right: Operand, name: str = "") -> Function:
    """1 where left <= right, and 0 elsewhere."""
    return primitive("LessEqual", [left, right], name)


def greater(left: Operand, right: Operand, name: str = "") -> Function:
    """1 where left > right, and 0 elsewhere."""
    return primitive("Greater", [left, right], name)


def greater_equal(left: Operand, right: Operand, name: str = "") -> Function:
    """1 where left >= right, and 0 elsewhere."""
    return primitive("GreaterEqual", [left, right], name)


def equal(left: Operand, right: Operand, name: str = "") -> Function:
    """1 where left == right, and 0 elsewhere."""
    return primitive("Equal", [left, right], name)


def not_equal(left: Operand, right: Operand, name: str = "") -> Function:
    """1 where left != right, and 0 elsewhere."""
    return primitive("NotEqual", [left, right], name)


def element_divide(left: Operand, right: Operand, name: str = "") -> Function:
    """As in CNTK, a division by 0 gives 0."""
    return composite("ElementDivide", [left, right], name)


def pow(base: Operand, exponent: Operand, name: str = "") -> Function:
    return primitive("Pow", [base, exponent], name)


def sum(*operands: Any, name: str = "") -> Function:
    """The sum of the operands, element by element."""
    return composite("Sum", all_outputs(operands), name)


def mean(*operands: Any, name: str = "") -> Function:
    """The mean of the operands, element by element."""
    return composite("Mean", all_outputs(operands), name)


def negate(x: Operand, name: str = "") -> Function:
    return primitive("Negate", [x], name)


def abs(x: Operand, name: str = "") -> Function:
    return primitive("Abs", [x], name)


def reciprocal(x: Operand, name: str = "") -> Function:
    """1 / x, and 0 for 0."""
    return primitive("Reciprocal", [x], name)


def exp(x: Operand, name: str = "") -> Function:
    return primitive("Exp", [x], name)


def log(x: Operand, name: str = "") -> Function:
    """The natural logarithm, and -85.1 for what is below 1e-37."""
    return primitive("Log", [x], name)


def sqrt(x: Operand, name: str = "") -> Function:
    """The square root, and 0 for a negative number."""
    return primitive("Sqrt", [x], name)


def sin(x: Operand, name: str = "") -> Function:
    return primitive("Sin", [x], name)


def cos(x: Operand, name: str = "") -> Function:
    return primitive("Cos", [x], name)


def tan(x: Operand, name: str = "") -> Function:
    return primitive("Tan", [x], name)


def asin(x: Operand, name: str = "") -> Function:
    return primitive("Asin", [x], name)


def acos(x: Operand, name: str = "") -> Function:
    return primitive("Acos", [x], name)


def atan(x: Operand, name: str = "") -> Function:
    return primitive("Atan", [x], name)


def sinh(x: Operand, name: str = "") -> Function:
    return primitive("Sinh", [x], name)


def cosh(x: Operand, name: str = "") -> Function:
    return primitive("Cosh", [x], name)


def tanh(x: Operand, name: str = "") -> Function:
    return primitive("Tanh", [x], name)


def asinh(x: Operand, name: str = "") -> Function:
    return primitive("Asinh", [x], name)


def atanh(x: Operand, name: str = "") -> Function:
    return primitive("Atanh", [x], name)


def sigmoid(x: Operand, name: str = "") -> Function:
    """1 / (1 + exp(-x))"""
    return primitive("StableSigmoid", [x], name)


def relu(x: Operand, name: str = "") -> Function:
    """max(x, 0)"""
    return primitive("ReLU", [x], name)


def straight_through_impl(x: Operand, name: str = "") -> Function:
    """1 where x > 0 and -1 elsewhere, with the gradient of clip(x, -1, 1)."""
    return primitive("StraightThrough", [x], name)


def square(x: Operand, name: str = "") -> Function:
    return composite("Square", [x], name)


def floor(arg: Operand, name: str = "") -> Function:
    return primitive("Floor", [arg], name)


def ceil(arg: Operand, name: str = "") -> Function:
    return composite("Ceil", [arg], name)


def round(arg: Operand, name: str = "") -> Function:
    """Halves go up."""
    return composite("Round", [arg], name)


def clip(x: Operand, min_value: Operand, max_value: Operand, name: str = "") -> Function:
    return primitive("Clip", [x, min_value, max_value], name)


def element_select(flag: Operand, value_if_true: Operand, value_if_false: Operand, name: str = "") -> Function:
    return primitive("Select", [flag, value_if_true, value_if_false], name)


def element_not(x: Operand, name: str = "") -> Function:
    """Here and in the other logical operations, what is positive is true."""
    return composite("ElementNot", [x], name)


def element_and(x: Operand, y: Operand, name: str = "") -> Function:
    return composite("ElementAnd", [x, y], name)


def element_or(x: Operand, y: Operand, name: str = "") -> Function:
    return composite("ElementOr", [x, y], name)


def element_xor(x: Operand, y: Operand, name: str = "") -> Function:
    return composite("ElementXor", [x, y], name)


def elu(x: Operand, alpha: float = 1.0, name: str = "") -> Function:
    """x, or alpha * (exp(x) - 1) below 0."""
    return composite("ELU", [x], name, alpha=float(alpha))


def selu(x: Operand, scale: float = 1.0507009873554805, alpha: float = 1.6732632423543772, name: str = "") -> Function:
    """scale * elu(x, alpha)"""
    return composite("SELU", [x], name, gamma=float(scale), alpha=float(alpha))


def leaky_relu(x: Operand, alpha: float = 0.01, name: str = "") -> Function:
    """x, or alpha * x below 0."""
    return composite("LeakyReLU", [x], name, alpha=float(alpha))


def param_relu(alpha: Operand, x: Operand, name: str = "") -> Function:
    """As `leaky_relu`, with a slope that can be learned."""
    return composite("PReLU", [alpha, x], name)


def softplus(x: Operand, steepness: float = 1, name: str = "") -> Function:
    """log(1 + exp(steepness * x)) / steepness"""
    if steepness == 1:
        return composite("Softplus", [x], name)
    return block("softplus", lambda a: log_add_exp(a * steepness, 0) * (1 / steepness), [x], name)


def softsign(x: Operand, steepness: float = 1, name: str = "") -> Function:
    """x / (1 + |x|)"""
    if steepness != 1:
        raise NotImplementedError("softsign has no steepness but 1; CNTK ignored it")
    return composite("Softsign", [x], name)


def hard_sigmoid(x: Operand, alpha: float, beta: float, name: str = "") -> Function:
    """alpha * x + beta, within 0 and 1."""
    return composite("HardSigmoid", [x], name, alpha=float(alpha), beta=float(beta))


def zeros_like(x: Operand, name: str = "") -> Function:
    return primitive("ConstantOp", [x], name, fillValue=0.0)


def ones_like(x: Operand, name: str = "") -> Function:
    return primitive("ConstantOp", [x], name, fillValue=1.0)
