"""Functions: graphs that can be applied, computed, differentiated and saved."""

from __future__ import annotations

import enum
import gc
import os
import warnings
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any

from cntk import _missing, _native
from cntk._feeding import bind
from cntk._methods import method_of
from cntk._types import Operand
from cntk._unused import warn_unused
from cntk.axis import Axis
from cntk.default_options import default_override_or, resolve
from cntk.device import DeviceDescriptor, check_home_of_weights, use_default_device
from cntk.ops import _attributes, _revival, _search, _signatures
from cntk.ops._calls import BackPropState, Call, Calls
from cntk.tensor import TensorOpsMixin
from cntk.variables import Constant, Parameter, Variable, VariableType, as_variable, wrap

if TYPE_CHECKING:
    from cntk.ops._user import UserFunction as UserFunction

__all__ = ["BlockFunction", "CloneMethod", "Function", "ModelFormat", "load_model"]


class ModelFormat(enum.Enum):
    """CNTK 2.7 loads `CNTKv2`. `NATIVE` is this project's own, and holds any graph."""

    CNTKv2 = 0
    ONNX = 1
    NATIVE = 2


class CloneMethod(enum.Enum):
    """What becomes of parameters in a clone: they are shared, copied, or copied as constants."""

    share = "share"
    clone = "clone"
    freeze = "freeze"


class Function(TensorOpsMixin):
    """A graph, seen from its last operation; or that operation alone, if it `is_primitive`.

    As a decorator, it makes a graph of a Python function, whose arguments may be annotated with the types of
    `cntk.layers.typing`. A function has the attributes of its output, and one for each named node inside it.
    """

    _handle: _native.Function
    _calls: Calls
    _is_primitive = False
    _may_be_renamed = False
    _trace: Callable[..., _native.Function]
    #: For a criterion; see `cntk.train.function_training`.
    train: Callable[..., Any]
    test: Callable[..., Any]

    def __init__(
        self,
        definition: Callable[..., Any],
        make_block: bool = False,
        op_name: str | None = None,
        name: str | None = None,
    ) -> None:
        if op_name and not make_block:
            warn_unused("op_name", "it names a block, and there is no make_block")
        block = (op_name or definition.__name__) if make_block else None
        self._adopt(self._trace(definition, block, name or ""))

    def _adopt(self, handle: _native.Function) -> None:
        self._handle, self._calls = handle, Calls()

    @staticmethod
    def with_signature(*args: Any, **kwargs: Any) -> Callable[[Callable[..., Any]], Function]:
        """A decorator like `Function`, which is given the types of the arguments."""
        return lambda definition: Function(_signatures.Signature(*args, **kwargs)(definition))

    # Structure

    @property
    def name(self) -> str:
        return self._handle.name

    @name.setter
    def name(self, name: str) -> None:
        if self.name and not self._may_be_renamed:
            raise _native.Error(f"the function already has the name {self.name!r}")
        self._handle.name = name

    @property
    def uid(self) -> str:
        return self._handle.uid

    @property
    def op_name(self) -> str:
        return self._operation() if self._is_primitive else "CompositeFunctionOpName"

    def _operation(self) -> str:
        return str(self._handle.attributes.get("block", self._handle.operation))

    @property
    def is_primitive(self) -> bool:
        return self._is_primitive

    @property
    def is_composite(self) -> bool:
        return not self._is_primitive

    @property
    def is_block(self) -> bool:
        return self._is_primitive and self._handle.body is not None

    @property
    def root_function(self) -> Function:
        return wrap_primitive(self._handle)

    @property
    def block_root(self) -> Function:
        """The last operation inside a block."""
        return wrap_primitive(self._body())

    @property
    def block_arguments_mapping(self) -> list[tuple[Variable, Variable]]:
        """Each placeholder inside a block, with what it stands for."""
        self._body()
        return list(zip(map(wrap, self._handle.formals), map(wrap, self._handle.operands), strict=True))

    def _body(self) -> _native.Function:
        body = self._handle.body
        if body is None:
            raise _native.Error(f"{self._operation()} is not a block")
        return body

    @property
    def outputs(self) -> tuple[Variable, ...]:
        return tuple(map(wrap, self._handle.outputs))

    @property
    def output(self) -> Variable:
        outputs = self.outputs
        if len(outputs) != 1:
            raise _native.Error(f"{self.name or self.uid!r} has {len(outputs)} outputs, where one is needed")
        return outputs[0]

    @property
    def inputs(self) -> tuple[Any, ...]:
        """The operands of a primitive. For a graph: all its arguments, parameters and constants."""
        return tuple(map(wrap, self._handle.inputs(True) if self._is_primitive else self._handle.leaves(True)))

    @property
    def arguments(self) -> tuple[Variable, ...]:
        """The inputs that have no value of their own."""
        return tuple(each for each in self.inputs if not isinstance(each, Parameter | Constant))

    @property
    def signature(self) -> tuple[Variable, ...]:
        """The arguments, but for those of an enclosing `Function` that is still being defined."""
        return _signatures.own_arguments(self.arguments)

    @property
    def placeholders(self) -> tuple[Variable, ...]:
        return self._inputs_of_kind(_native.Kind.placeholder)

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        return self._inputs_of_kind(_native.Kind.parameter)

    @property
    def constants(self) -> tuple[Constant, ...]:
        return self._inputs_of_kind(_native.Kind.constant)

    def _inputs_of_kind(self, kind: _native.Kind) -> tuple[Any, ...]:
        inputs = self._handle.inputs(False) if self._is_primitive else self._handle.leaves(False)
        return tuple(dict.fromkeys(wrap(each) for each in inputs if each.kind == kind))

    @property
    def attributes(self) -> dict[str, Any]:
        """The settings of the last operation."""
        return _attributes.shown(self._handle.attributes)

    def set_attribute(self, name: str, value: Any) -> None:
        """Changes the "dropoutRate" of a dropout, or the "rngSeed" of anything random."""
        _attributes.change(self._handle, name, value)

    @property
    def custom_attributes(self) -> dict[str, Any]:
        """Notes of your own, which are cloned and saved with the last operation."""
        return _attributes.CustomAttributes(self._handle)

    @custom_attributes.setter
    def custom_attributes(self, values: dict[str, Any] | None) -> None:
        if not isinstance(values or {}, dict):
            raise TypeError("custom attributes must be a dictionary")
        self._handle.set_attribute(_attributes.CUSTOM, _attributes.encode(values or {}))

    def find_by_name(self, name: str, depth: int = 0) -> Any:
        """The one function or variable of that name, or None. It looks `depth` blocks deep; -1 is all the way."""
        return _search.find_by_name(self, name, depth)

    def find_all_with_name(self, name: str, depth: int = 0) -> list[Any]:
        return _search.find_all_with_name(self, name, depth)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or hasattr(type(self), name):
            return object.__getattribute__(self, name)
        if hasattr(Variable, name):
            if len(self.outputs) != 1:
                raise AttributeError(f"the function has {len(self.outputs)} outputs, and so no {name!r}")
            return getattr(self.output, name)
        found = (self.block_root if self.is_block else self).find_by_name(name, depth=1)
        if found is None:
            raise AttributeError(f"the function has no attribute, and no node, called {name!r}")
        return found

    def __getitem__(self, indices: Any) -> Any:
        """One of several outputs, or else a slice of the only one."""
        outputs = self.outputs
        return outputs[indices] if len(outputs) > 1 else super().__getitem__(indices)

    def __iter__(self) -> Any:
        return iter(self.outputs) if len(self.outputs) > 1 else super().__iter__()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Function) and self._handle.id == other._handle.id

    def __hash__(self) -> int:
        return self._handle.id

    def _label(self) -> str:
        is_one_operation = self._is_primitive or all(each.owner is None for each in self._handle.operands)
        operation = self.root_function.op_name if is_one_operation else "Composite"
        return f"{self.name}: {operation}" if self.name else operation

    def __str__(self) -> str:
        arguments = (f"{each.name}: {each.type}" if each.name else str(each.type) for each in self.signature)
        results = ", ".join(str(each.type) for each in self.outputs)
        return (
            f"{self._label()}({', '.join(arguments)}) -> {results if len(self.outputs) == 1 else f'Tuple[{results}]'}"
        )

    def __repr__(self) -> str:
        return f"{self._label()}({', '.join(map(repr, self.arguments))}) -> {', '.join(map(repr, self.outputs))}"

    # Making other graphs

    def clone(self, method: CloneMethod | str, substitutions: dict[Any, Any] | None = None) -> Function:
        """A copy of the graph, in which each key of `substitutions` is replaced by its value."""
        copy = self._copy(CloneMethod(method), substitutions)
        absent = set(_variables(substitutions or ())) - set(self.inputs)
        if absent:
            absent -= set(_search.get_node_outputs(self, depth=-1))
        for variable in absent:
            warn_unused(f"the substitution for {variable!r}", "it is not part of this graph")
        return copy

    def _copy(self, method: CloneMethod, substitutions: dict[Any, Any] | None) -> Function:
        return wrap_graph(self._handle.clone(_native.CloneMethod[method.name], _pairs(substitutions)))

    def replace_placeholders(self, substitutions: dict[Any, Any] | None) -> Function:
        """Changes this graph, and returns it. A placeholder that becomes one of its outputs closes a recurrence."""
        self._handle.replace_placeholders(_pairs(substitutions))
        return self

    def replace_placeholder(self, substitution: Operand) -> Function:
        placeholders = self.placeholders
        if len(placeholders) != 1:
            raise _native.Error(f"expected one placeholder, found {len(placeholders)}")
        return self.replace_placeholders({placeholders[0]: substitution})

    def argument_map(self, *args: Any, **kwargs: Any) -> dict[Variable, Any]:
        """Pairs the arguments with values that are given by position or by name."""
        signature = self.signature
        return _signatures.match(signature, [each.name for each in signature], args, kwargs)

    def update_signature(self, *arg_types: Any, **kwarg_types: Any) -> None:
        """Replaces the placeholders with inputs of these types or shapes. None leaves one as it is."""
        inputs = {}
        for argument, given in self.argument_map(*arg_types, **kwarg_types).items():
            described = VariableType(shape=given) if isinstance(given, int | tuple) else VariableType.of(given)
            if described is not None:
                dtype = resolve(None, "dtype", default_override_or(None))
                defaults = {"dtype": dtype, "dynamic_axes": [Axis.default_batch_axis()]}
                inputs[argument] = Variable(name=argument.name, **{**defaults, **described})
            elif given is not None:
                raise TypeError(f"expected a shape or a type of cntk.layers.typing, found {given!r}")
        self.replace_placeholders(inputs)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Given variables or functions, it makes a graph that shares the parameters. Given data, it computes."""
        given = self.argument_map(*args, **kwargs)
        if not any(isinstance(each, TensorOpsMixin) for each in given.values()):
            results = self.eval(given)
            return tuple(results[each] for each in self.outputs) if isinstance(results, dict) else results
        _signatures.check_types(given)
        return self._copy(CloneMethod.share, {**{each: each for each in self.arguments}, **given})

    def __rshift__(self, other: Any) -> Any:
        """`f >> g` is `g` of what `f` gives. A tuple of functions is applied side by side."""
        outputs = self.outputs
        if not isinstance(other, tuple):
            return other(*outputs) if len(outputs) > 1 else other(self)
        if len(outputs) not in (1, len(other)):
            raise TypeError(f"{len(outputs)} outputs can't feed {len(other)} functions")
        results = [each(outputs[index % len(outputs)]) for index, each in enumerate(other)]
        handles = [output._handle for each in results for output in getattr(each, "outputs", [each])]
        return wrap_graph(_native.make_function("Combine", handles, {}, ""))

    def __lshift__(self, other: Operand) -> Any:
        return self(other)

    # Computing

    def eval(
        self, arguments: Any = None, outputs: Any = None, device: DeviceDescriptor | None = None, as_numpy: bool = True
    ) -> Any:
        """Computes the outputs: one array, or a dictionary if there are several. Sequences come as lists of arrays.

        `arguments` maps inputs, or their names, to data; with one input, the data will do. Data is an array whose first
        axis is the batch, a list with an array for each sequence, SciPy's sparse matrices, a `Value` or anything with
        DLPack. In a pair `(data, marks)`, a sequence whose mark is False goes on from the last call.
        """
        if outputs is None and as_numpy:
            # The cost of this path is measured in microseconds.
            call = self._calls.plain.get((device or use_default_device())._name)
            if call is not None:
                return call.run(bind(call.arguments, arguments, call.known))[0]
        return _alone_or_all(self.forward(arguments, outputs, None, device, as_numpy)[1])

    def forward(
        self,
        arguments: Any,
        outputs: Any = None,
        keep_for_backward: Any = None,
        device: DeviceDescriptor | None = None,
        as_numpy: bool = True,
    ) -> tuple[BackPropState | None, dict[Any, Any]]:
        """As `eval`, and gives a state for `backward`. With `keep_for_backward`, it computes as training does."""
        keys = self.outputs if outputs is None else _listed(outputs)
        kept = _variables(_listed(keep_for_backward))
        call = self._call(_variables(keys) + kept, device, training=bool(kept))
        if outputs is None and not kept and call.gives_one_array:
            self._calls.plain[call.device._name] = call
        data = bind(call.arguments, arguments, call.known)
        state = BackPropState(call, data, kept) if kept else None
        results = call.run(data) if state is None else state.run_forward()
        return state, call.present(keys, results, as_numpy)

    def backward(
        self, state: BackPropState | None, root_gradients: Any, variables: Iterable[Any], as_numpy: bool = True
    ) -> dict[Any, Any]:
        """The gradients of `variables`, given those of the outputs that `forward` kept."""
        if state is None:
            raise ValueError("there is no state to go back from: call forward with keep_for_backward")
        keys = _listed(variables)
        seeds = state.seeds(root_gradients)
        call = self._call((), state.device(), tuple(seeds), _variables(keys), seeded=True, training=True)
        return call.present(keys, state.run_backward(call, seeds), as_numpy)

    def grad(
        self,
        at: Any,
        wrt: Any = None,
        outputs: Any = None,
        device: DeviceDescriptor | None = None,
        as_numpy: bool = True,
        grad_root: Operand = None,
    ) -> Any:
        """The gradient of the sum of the output, or of `grad_root`. With `outputs`, a pair: gradients and values.

        By default it is with respect to the arguments that need a gradient.
        """
        wanted = tuple(each for each in self.arguments if each.needs_gradient) if wrt is None else _listed(wrt)
        if not wanted:
            raise ValueError("there is nothing to differentiate by: give wrt, or make an input with needs_gradient")
        keys = _listed(outputs)
        root = self.output if grad_root is None else as_variable(grad_root)
        call = self._call(_variables(keys), device, (root,), _variables(wanted), training=True)
        results = call.run(bind(call.arguments, at, call.known))
        gradients = _alone_or_all(call.present(wanted, results[len(keys) :], as_numpy))
        return (gradients, _alone_or_all(call.present(keys, results, as_numpy))) if keys else gradients

    def _call(
        self,
        outputs: tuple[Variable, ...],
        device: DeviceDescriptor | None,
        roots: tuple[Variable, ...] = (),
        wrt: tuple[Variable, ...] = (),
        seeded: bool = False,
        training: bool = False,
    ) -> Call:
        return self._calls.get(self._handle, outputs, roots, wrt, seeded, training, device or use_default_device())

    def print_node_timing(self) -> None:
        raise NotImplementedError("print_node_timing is a Trainer's; to time scoring, use cntk-eval --profile")

    # Files

    def save(
        self,
        filename: str | os.PathLike[str],
        format: ModelFormat | None = None,
        use_external_files_to_store_parameters: bool = False,
    ) -> None:
        """Writes the graph and its values: by default as CNTKv2 if that can hold them, and otherwise as NATIVE.

        A name that ends in .onnx gets ONNX. A model beyond 2 GB keeps its weights in a second file.
        """
        if use_external_files_to_store_parameters:
            raise NotImplementedError(
                "use_external_files_to_store_parameters is not supported; a model that needs a second file gets one"
            )
        for note in _native.save(self._handle, os.fspath(filename), "" if format is None else ModelFormat(format).name):
            warnings.warn(note, stacklevel=2)

    def restore(self, filename: str | os.PathLike[str]) -> None:
        """Takes the values of a saved model that is built in the same way, by us or by CNTK."""
        _native.restore(self._handle, os.fspath(filename))

    @staticmethod
    def load(model: Any, device: DeviceDescriptor | None = None, format: ModelFormat = ModelFormat.CNTKv2) -> Function:
        """Reads a path or bytes. The format is recognised by the contents, and each call chooses its own device."""
        check_home_of_weights(device)
        if isinstance(model, bytes | bytearray | memoryview):
            root, is_onnx = _native.load_bytes(bytes(model), _revival.revive)
        else:
            root, is_onnx = _native.load(os.fspath(model), _revival.revive)
        if ModelFormat(format) == ModelFormat.ONNX and not is_onnx:
            warn_unused("format", "the file is not standard ONNX, and has been read as what it is")
        return wrap_graph(root)

    @staticmethod
    def register_udf_deserialize_callback(op_name: str, callback: Callable[..., Function]) -> None:
        """`callback(inputs, name, state)` will make the user-defined functions of this kind that a file holds."""
        _revival.register(op_name, callback)


load_model = Function.load


def BlockFunction(op_name: str, name: str = "") -> Callable[[Callable[..., Any]], Function]:
    """A decorator like `Function`, whose graph looks like one operation from outside."""
    return lambda definition: Function(definition, make_block=True, op_name=op_name, name=name)


def wrap_graph(handle: _native.Function) -> Function:
    function = object.__new__(Function)
    function._adopt(handle)
    return function


def wrap_primitive(handle: _native.Function) -> Function:
    function: Function | None = _native.user_object(handle)
    if function is None:
        function = wrap_graph(handle)
        function._is_primitive = True
    return function


@method_of(Variable)
def _wrap_owner(_: Variable, handle: _native.Function) -> Function:
    return wrap_primitive(handle)


def _listed(given: Any) -> tuple[Any, ...]:
    return () if given is None else (given,) if isinstance(given, TensorOpsMixin) else tuple(given)


def _variables(keys: Iterable[Any]) -> tuple[Variable, ...]:
    for key in keys:
        if not isinstance(key, TensorOpsMixin):
            raise TypeError(f"expected a variable or a function, found {type(key).__name__}")
    return tuple(map(as_variable, keys))


def _alone_or_all(results: dict[Any, Any]) -> Any:
    return next(iter(results.values())) if len(results) == 1 else results


def _pairs(substitutions: Any) -> list[tuple[_native.Variable, _native.Variable]]:
    if not isinstance(substitutions or {}, Mapping):
        raise TypeError("substitutions must be a dictionary")
    pairs = (substitutions or {}).items()
    if any(old is None or new is None for old, new in pairs):
        raise AttributeError("a substitution has None on one side; was a node not found?")
    return [(_variables([old])[0]._handle, as_variable(new)._handle) for old, new in pairs]


def _free_recurrences(*collection: Any) -> None:
    """Their functions hold each other, out of the collector's sight. It may free what holds them, or what they hold."""
    if collection[1]["generation"] == 2:
        _native.free_unused_cycles()


gc.callbacks.append(_free_recurrences)

NO_NATIVE_EXTENSIONS = dict.fromkeys(
    ["native_user_function", "register_native_user_function"],
    "CNTK's C++ extensions can't be loaded; use a UserFunction",
)
__getattr__ = _missing.reporter(__name__, NO_NATIVE_EXTENSIONS)
