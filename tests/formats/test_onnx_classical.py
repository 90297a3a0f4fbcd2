"""The operators of ai.onnx.ml, which exports from scikit-learn, XGBoost and LightGBM hold."""

from dataclasses import replace

import numpy as np
import pytest
from conftest import refusal
from onnx import numpy_helper
from other_domains import RANDOM, Case, Fed, integers, normal

MODES = ["BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ"]
# Few distinct values, so that features often lie on a threshold.
ROWS = np.where(integers(0, 9, 60, 4) == 0, np.nan, integers(-2, 3, 60, 4) / 2).astype(np.float32)
X = normal(30, 4)


def node(operation, *operands, outputs="y", **attributes):
    return Case(f"ai.onnx.ml.{operation}", [Fed(each) for each in operands], attributes, outputs)


def reals(*shape):
    return normal(*shape).ravel().tolist()


def forest(prefix, columns, weigh=float, trees=11):
    """Full trees of seven branches. `columns` gives the outputs for which a tree's leaves vote."""
    ids = list(range(15)) * trees
    votes = [(tree, leaf, column) for tree in range(trees) for leaf in range(7, 15) for column in columns(tree)]
    return {
        "nodes_treeids": np.repeat(range(trees), 15).tolist(),
        "nodes_nodeids": ids,
        "nodes_modes": [str(RANDOM.choice(MODES)) if i < 7 else "LEAF" for i in ids],
        "nodes_featureids": integers(0, 4, len(ids)).tolist(),
        "nodes_values": (integers(-2, 3, len(ids)) / 2).tolist(),
        "nodes_truenodeids": [2 * i + 1 if i < 7 else 0 for i in ids],
        "nodes_falsenodeids": [2 * i + 2 if i < 7 else 0 for i in ids],
        "nodes_missing_value_tracks_true": integers(0, 2, len(ids)).tolist(),
        **{f"{prefix}_{name}": [vote[i] for vote in votes] for i, name in enumerate(["treeids", "nodeids", "ids"])},
        f"{prefix}_weights": [weigh(each) for each in reals(len(votes))],
    }


def regressor(rows=ROWS, targets=1, **attributes):
    lists = forest("target", lambda tree: range(targets))
    return node("TreeEnsembleRegressor", rows, n_targets=targets, **lists | attributes)


def classifier(labels, columns, weigh=float, **attributes):
    lists = forest("class", columns, weigh)
    return node("TreeEnsembleClassifier", ROWS, outputs="yy", classlabels_int64s=labels, **lists | attributes)


def ensemble(dtype, **attributes):
    """In the form of opset 5: two trees of two branches."""
    tensors = {
        "nodes_modes": np.uint8([6, 1, 3, 6]),
        "nodes_splits": np.array([0, 1, -1, 0], dtype),
        "membership_values": np.array([2, 0, -1, np.nan, 1, np.nan], dtype),
        "leaf_weights": normal(6).astype(dtype),
    }
    return node(
        "TreeEnsemble",
        ROWS.astype(dtype) * 2,
        n_targets=2,
        tree_roots=[0, 2],
        nodes_featureids=[0, 1, 2, 3],
        nodes_truenodeids=[1, 0, 3, 4],
        nodes_trueleafs=[0, 1, 0, 1],
        nodes_falsenodeids=[2, 1, 3, 5],
        nodes_falseleafs=[1, 1, 1, 1],
        nodes_missing_value_tracks_true=[0, 1, 0, 0],
        leaf_targetids=[0, 1, 0, 1, 1, 0],
        **{name: numpy_helper.from_array(array) for name, array in tensors.items()},
        **attributes,
    )


def linear(classes, labels, **attributes):
    settings = {"coefficients": reals(classes, 4), "intercepts": reals(classes), "classlabels_ints": labels}
    return node("LinearClassifier", X, outputs="yy", **settings, **attributes)


def support_vectors(counts, kernel, calibrated=False):
    pairs = len(counts) * (len(counts) - 1) // 2
    return node(
        "SVMClassifier",
        X,
        outputs="yy",
        classlabels_ints=[10 * i for i in range(len(counts))],
        vectors_per_class=counts,
        support_vectors=reals(sum(counts), 4),
        coefficients=reals(len(counts) - 1, sum(counts)),
        rho=reals(pairs),
        kernel_type=kernel,
        kernel_params=[0.3, 0.5, 3.0],
        **({"prob_a": reals(pairs), "prob_b": reals(pairs)} if calibrated else {}),
    )


SUPPORTS = {"n_supports": 5, "support_vectors": reals(5, 4), "coefficients": reals(5), "rho": [0.1]}
WHOLE = integers(-3, 9, 20, 3, dtype=np.int64)
CASES = {
    "trees": regressor(base_values=[0.5]),
    "trees_on_doubles": regressor(ROWS.astype(np.float64)),
    "trees_averaged": regressor(targets=3, aggregate_function="AVERAGE", base_values=reals(3)),
    "trees_least": regressor(targets=2, aggregate_function="MIN"),
    "trees_most": regressor(aggregate_function="MAX"),
    "random_forest": classifier([7, 2**40, -1], lambda tree: range(3), abs),
    "boosted_classes": classifier([1, 2, 3], lambda tree: [tree % 3], post_transform="SOFTMAX", base_values=reals(3)),
    "classes_without_votes": classifier([1, 2, 3], lambda tree: [0, 2], abs, post_transform="SOFTMAX_ZERO"),
    "binary_forest": classifier([4, 9], lambda tree: [0], lambda weight: abs(weight) / 18),
    "binary_boosting": classifier([4, 9], lambda tree: [0], post_transform="LOGISTIC", base_values=[0.3]),
    "binary_margins": classifier([4, 9], lambda tree: [0]),
    "ensemble": ensemble(np.float32),
    "ensemble_of_doubles": ensemble(np.float64, aggregate_function=0),
    "regression": node("LinearRegressor", X, targets=2, coefficients=reals(2, 4), intercepts=reals(2)),
    "logistic": linear(2, [3, 8], post_transform="LOGISTIC"),
    "multinomial": linear(3, [3, 8, 5], post_transform="SOFTMAX"),
    "one_margin": linear(1, [3, 8]),
    "svm_binary": support_vectors([3, 4], "LINEAR"),
    "svm_pairs": support_vectors([3, 1, 4, 2], "POLY"),
    "svm_binary_probabilities": support_vectors([3, 4], "SIGMOID", calibrated=True),
    "svm_probabilities": support_vectors([3, 1, 4, 2], "RBF", calibrated=True),
    "svm_regression": node("SVMRegressor", X, kernel_type="RBF", kernel_params=[0.3, 0.0, 3.0], **SUPPORTS),
    "svm_far_from_zero": node(
        "SVMRegressor",
        X + 3000,
        kernel_type="RBF",
        kernel_params=[0.3, 0.0, 3.0],
        **SUPPORTS | {"support_vectors": (normal(20) + 3000).tolist()},
    ),
    "svm_one_class": node("SVMRegressor", X, one_class=1, kernel_params=[0.0, 0.0, 0.0], **SUPPORTS),
    "svm_linear": node("SVMRegressor", X, coefficients=reals(4), rho=[0.4], kernel_params=[0.0, 0.0, 0.0]),
    "scaler": node("Scaler", X, offset=reals(4), scale=reals(4)),
    "scaler_of_integers": node("Scaler", WHOLE, offset=[0.5], scale=[2.0]),
    "imputer": node("Imputer", ROWS, imputed_value_floats=reals(4), replaced_value_float=np.nan),
    "imputer_of_integers": node("Imputer", WHOLE, imputed_value_int64s=[77], replaced_value_int64=-1),
    **{f"norm_{kind}": node("Normalizer", np.vstack([X, 0 * X[:1]]), norm=kind) for kind in ("MAX", "L1", "L2")},
    "binarizer": node("Binarizer", np.nan_to_num(ROWS), threshold=0.5),
    "columns": node("ArrayFeatureExtractor", X, np.int64([[3], [0]])),
    "items": node("ArrayFeatureExtractor", WHOLE[0], np.int64([2, 2, 1])),
    "joined": node("FeatureVectorizer", X, X, X, inputdimensions=[4, 2, 6]),
    "one_hot": node("OneHotEncoder", WHOLE, cats_int64s=[5, -2, 0, 8, 3]),
    "encoder": node("LabelEncoder", WHOLE, keys_int64s=[5, -2, 0, 8], values_floats=reals(4), default_float=9.0),
    "encoder_of_reals": node("LabelEncoder", ROWS, keys_floats=[0.5, np.nan, -1.0], values_int64s=[4, 2**40, 6]),
}


@pytest.mark.parametrize("name", CASES)
def test_agrees_with_onnx_runtime(name, tmp_path):
    CASES[name].check(tmp_path)


def test_outside_python_a_text_label_is_its_position(tmp_path):
    numbered = linear(3, [0, 1, 2])
    wanted = numbered.expected(numbered.save(tmp_path / "numbered.onnx"))
    named = numbered.attributes | {"classlabels_ints": None, "classlabels_strings": ["a cat", "", "a dog"]}
    replace(numbered, attributes=named).check(tmp_path, wanted)


@pytest.mark.parametrize(
    ("attribute", "position", "value", "message"),
    [
        ("nodes_truenodeids", 1, 0, "a tree leads back to one of its own nodes"),
        ("nodes_falsenodeids", 16, 99, "tree 1 has no node 99"),
        ("nodes_featureids", 0, 4, "the trees need 5 features, but there are 4"),
        ("nodes_featureids", 0, -1, "a tree tests the feature -1"),
        ("target_ids", 3, 1, "a leaf votes for output 1 of 1"),
        ("nodes_values", slice(0, 1), [], "the lists of the nodes differ in length"),
    ],
)
def test_damaged_trees_are_told_why(attribute, position, value, message, tmp_path):
    case = regressor()
    case.attributes[attribute][position] = value
    np.savez(tmp_path / "in.npz", **case.feeds)
    assert message in refusal(case.save(tmp_path / "model.onnx"), tmp_path / "in.npz")
