"""Functions that are computed by Python code."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from cntk import _feeding, _native
from cntk._types import Operand
from cntk.device import cpu
from cntk.ops import _attributes, functions
from cntk.ops._revival import Revivable
from cntk.ops.functions import Function, wrap_graph
from cntk.variables import Variable, as_variable, wrap

__all__ = ["UserFunction", "user_function"]


class UserFunction(Function, Revivable):
    """A base class. Override `infer_outputs`, `forward` and, for gradients, `backward`. It runs on the host.

    With one output, `forward(arguments, device, outputs_to_retain)` returns a state and the result. With several,
    `forward(arguments, outputs, device, outputs_to_retain)` fills in a dictionary and returns the state.

    With one input, `backward(state, root_gradients)` returns its gradient. With several,
    `backward(state, root_gradients, variables)` fills in a dictionary.

    Data is given as `eval` returns it, or as `Value`s without `as_numpy`.
    """

    _is_primitive = True
    _is_inferred = False

    def __init__(
        self, inputs: Sequence[Operand], as_numpy: bool = True, attributes: dict[str, Any] | None = None, name: str = ""
    ) -> None:
        self.as_numpy = as_numpy
        self._settings = dict(attributes or {})
        self._adopt(_native.make_user_function(self, [as_variable(each)._handle for each in inputs], {}, name))

    def infer_outputs(self) -> Sequence[Variable]:
        """An `output_variable` for each output. It is asked again whenever the types of the inputs change."""
        raise NotImplementedError(f"{type(self).__name__} has no infer_outputs")

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} has no forward")

    def backward(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} has no backward, and so no gradient")

    def clone(self, cloned_inputs: Sequence[Variable]) -> UserFunction:  # type: ignore[override]
        """The same function of other inputs. Override it if the constructor takes more than those and a name."""
        make: Callable[..., UserFunction] = type(self)
        return make(*cloned_inputs, name=self.name)

    def serialize(self) -> Any:
        """The state that the static method `deserialize(inputs, name, state)` will be given."""
        return {}

    def eval(self, *args: Any, **kwargs: Any) -> Any:
        return user_function(self).eval(*args, **kwargs)

    @classmethod
    def _op_name(cls) -> str:
        return f"{cls.__module__}.{cls.__name__}"

    @property
    def op_name(self) -> str:
        return self._op_name()

    @property
    def attributes(self) -> dict[str, Any]:
        return dict(self._settings)

    @property
    def outputs(self) -> tuple[Variable, ...]:
        # Not in the constructor, as infer_outputs may need what a subclass sets after it.
        if not self._is_inferred:
            _native.infer_user_function(self._handle)
        return super().outputs

    def __getattr__(self, name: str) -> Any:
        return super().__getattr__(name) if hasattr(Variable, name) else object.__getattribute__(self, name)

    # The library calls the rest.

    def _infer(self) -> list[_native.Variable]:
        try:
            outputs = [each._handle for each in self.infer_outputs()]
        except AttributeError as error:
            # Inside a property, Python would take it for a missing attribute of the function.
            raise RuntimeError(f"{type(self).__name__}.infer_outputs failed: {error}") from error
        self._is_inferred = True
        return outputs

    def _clone(self, operands: list[_native.Variable]) -> _native.Function:
        return self.clone([wrap(each) for each in operands])._handle

    def _saved(self) -> dict[str, Any]:
        kind = type(self)
        return {
            "what": f"the user-defined function '{kind.__name__}'",
            "class": kind.__name__,
            "module": kind.__module__,
            "op_name": self.op_name,
            "state": _attributes.encode(self.serialize()),
        }

    def _shown(self, data: Sequence[Any], variables: Sequence[Variable]) -> list[Any]:
        convert = _feeding.to_numpy if self.as_numpy else _feeding.to_value
        return [convert(*each) for each in zip(data, variables, strict=True)]

    def _run_forward(self, operands: list[Any], for_gradient: bool) -> tuple[Any, list[Any]]:
        shown, outputs = self._shown(operands, self.inputs), self.outputs
        arguments = shown[0] if len(shown) == 1 else tuple(shown)
        retained = set(outputs if for_gradient else ())
        results: dict[Variable, Any] = dict.fromkeys(outputs)
        if len(outputs) == 1:
            state, results[outputs[0]] = self.forward(arguments, cpu(), retained)
        else:
            state = self.forward(arguments, results, cpu(), retained)
        if any(results[each] is None for each in outputs):
            raise ValueError(f"{type(self).__name__}.forward did not give every output")
        return state, [_feeding.to_dense(each, results[each]) for each in outputs]

    def _run_backward(self, state: Any, gradients: list[Any], wanted: list[bool]) -> list[Any]:
        inputs, outputs = self.inputs, self.outputs
        shown = zip(outputs, self._shown(gradients, outputs), strict=True)
        roots = {output: gradient for output, gradient in shown if output.needs_gradient}
        found: dict[Variable, Any] = {each: None for each, is_wanted in zip(inputs, wanted, strict=True) if is_wanted}
        given = next(iter(roots.values())) if len(roots) == 1 else roots
        if roots and len(inputs) == 1:
            found[inputs[0]] = self.backward(state, given)
        elif roots:
            self.backward(state, given, found)
        # An input that is read twice has one gradient.
        results = [found.pop(each, None) if is_wanted else None for each, is_wanted in zip(inputs, wanted, strict=True)]
        return [
            None if data is None else _feeding.to_dense(each, data) for each, data in zip(inputs, results, strict=True)
        ]


# Scripts import it from there.
vars(functions)["UserFunction"] = UserFunction


def user_function(user_func: Function) -> Function:
    """The graph that ends in a `UserFunction`."""
    if not user_func.outputs:
        raise ValueError("the function has no outputs")
    return wrap_graph(user_func._handle)
