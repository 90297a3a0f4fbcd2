"""What CNTK did not document, and scripts, people's own layers and Keras use."""

import cntk as C
import numpy as np
import pytest
from cntk.internal import _as_tuple
from cntk.layers.blocks import _INFERRED, _get_initial_state_or_default, _initializer_for, _inject_name
from cntk.layers.sequence import _santize_step_function

ROWS = np.arange(6, dtype=np.float32).reshape(2, 3)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "statement",
    [
        "import _cntk_py; _cntk_py.set_computation_network_trace_level(0); assert C._cntk_py is C.cntk_py",
        "from cntk.debugging import *; set_computation_network_trace_level(0); set_checked_mode(False)",
        "C.cntk_py.set_gpumemory_allocation_trace_level(0)",
        "from cntk.layers import *; np.zeros(1), Axis, InferredDimension, SentinelValueForAutoSelectRandomSeed",
        "from cntk import *; np.zeros(1), os.sep, sys.argv, MinibatchData, INFINITELY_REPEAT, typemap",
        "from cntk.logging import *; os.sep, sys.argv, time.time",
        "assert float(C.__version__) == 2.7",
    ],
)
def test_statements_of_old_scripts(statement):
    exec(statement, {"C": C})


def test_tracing_says_that_it_does_nothing():
    with pytest.warns(RuntimeWarning, match="trace level"):
        C.debugging.set_computation_network_trace_level(1)


def test_a_layer_made_with_the_helpers():
    weights = C.Parameter(_INFERRED + _as_tuple(2), _initializer_for(0.5, {"output_rank": 1}))
    step = _santize_step_function(lambda h, x: h + C.times(x, weights))
    layer = _inject_name(C.layers.Fold(step, initial_state=_get_initial_state_or_default(1)), "mine")
    model = layer(C.sequence.input_variable(3))
    assert model.name == "mine"
    np.testing.assert_array_equal(model.eval([ROWS]), [[8.5, 8.5]])
    assert _initializer_for(C.glorot_uniform(), {"filter_rank": 2}).filter_rank == 2


def test_test_takes_a_list():
    x, y = C.input_variable(3), C.input_variable(3)
    criterion = C.combine(C.squared_error(x, y), C.classification_error(x, y))
    assert criterion.test([ROWS, ROWS]).samples == 2


def test_a_deep_clone_shares_no_memory():
    rows = ROWS.copy()
    copy = C.NDArrayView.from_dense(rows, borrow=True).deep_clone()
    rows[:] = 0
    np.testing.assert_array_equal(copy.asarray(), ROWS)
    sequences = C.Value.one_hot([[0, 1], [1]], 2)
    assert sequences.deep_clone().is_sparse and sequences.deep_clone().device() == C.cpu()
    np.testing.assert_array_equal(sequences.deep_clone().mask, sequences.mask)


def test_a_printer_forgets_what_it_has_returned():
    printer = C.logging.ProgressPrinter()
    printer.update(1, 2, 0.5)
    assert printer.reset_last() == (1, 0.5, 2)
    printer.update(4, 1, 2)
    assert printer.reset_last() == (4, 2, 1)
    assert printer.reset_start() == (2, 1, 3)
    assert printer.reset_start() == (0, 0, 0)


def test_indices_begin_at_the_dynamic_axes_for_keras():
    x = C.input_variable(3)
    C.set_global_option("align_axis", 1)
    try:
        np.testing.assert_array_equal(x[:, 1:].eval(ROWS), ROWS[:, 1:])
        assert x[..., :2].shape == (2,) and C.constant(ROWS)[:1].shape == (1, 3)
        with C.default_options(axis_offset=0):
            assert x[:1].shape == (1,)
        with pytest.raises(IndexError, match="dynamic axis"):
            x[0]
    finally:
        C.set_global_option("align_axis", 0)


def test_learners_from_the_generated_binding():
    def after_a_step(make):
        weights = C.parameter(3, 1)
        make(weights).update({weights: ROWS[1]}, 2)
        return weights.value

    def by_a_graph(weights):
        gradient = C.constant(0, weights.shape)
        return C.cntk_py.universal_learner([weights], [gradient], C.assign(weights, weights - gradient))

    np.testing.assert_array_equal(after_a_step(by_a_graph), 1 - ROWS[1])

    options = C.cntk_py.AdditionalLearningOptions()
    options.l1_regularization_weight = 0.01
    options.dict_options[C.cntk_py.Learner._MINIBATCH_SIZE] = C.cntk_py.SizeTWrapper(4)
    np.testing.assert_array_equal(
        after_a_step(lambda w: C.cntk_py.adam_learner([w], 0.1, 0.9, True, 0.99, 1e-8, False, options)),
        after_a_step(lambda w: C.adam([w], 0.1, 0.9, True, 0.99, l1_regularization_weight=0.01, minibatch_size=4)),
    )
