"""ONNX's own tests of its operators: as they are, as real models have them, and in older opsets."""

import re

import numpy as np
import onnx
import onnx_suite
import onnxruntime
import pytest
from conftest import run
from onnx import defs, helper, numpy_helper

NO_CODECS = "the library holds no image codecs; cntk-eval reads images itself"
NO_GGUF = "the block formats of GGUF are not supported"
SMALL_LOSS = "the logarithm of 1 + 3e-8 is 0 in float32"
ROUNDING = "a sum of float32 products is 2e-7 where it should be 0"
OVERHANG = "what a last window overhangs is not counted as padding, as in ONNX Runtime and in the other cases"
KNOWN_FAILURES = {
    "averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True": OVERHANG,
    "dft_inverse": ROUNDING,
    "dft_inverse_opset19": ROUNDING,
    "image_decoder_decode_bmp_rgb": NO_CODECS,
    "image_decoder_decode_jpeg2k_rgb": NO_CODECS,
    "image_decoder_decode_jpeg_bgr": NO_CODECS,
    "image_decoder_decode_jpeg_grayscale": NO_CODECS,
    "image_decoder_decode_jpeg_rgb": NO_CODECS,
    "image_decoder_decode_png_rgb": NO_CODECS,
    "image_decoder_decode_pnm_rgb": NO_CODECS,
    "image_decoder_decode_tiff_rgb": NO_CODECS,
    "image_decoder_decode_webp_rgb": NO_CODECS,
    "sce_small_loss_float32_sum": SMALL_LOSS,
    "sce_small_loss_float32_sum_expanded": SMALL_LOSS,
    **{f"dequantizepacked_{name}": NO_GGUF for name in ("empty", "iq4_nl_float16", "mxfp4", "q4_0", "q5_1")},
}
# ONNX Runtime fails these itself, in the newest opset too, so it is no judge of their older forms.
FAILED_BY_ONNX_RUNTIME = ("dft", "mvn_zero_variance", "scatter_elements_mean", "scatternd_mean")

NODE_CASES = onnx_suite.cases("node")
MODEL_CASES = onnx_suite.cases("simple")
SINGLE_NODES = [case for case in NODE_CASES if len(case.graph.node) == 1 and case.name not in KNOWN_FAILURES]


def marked(case):
    reason = KNOWN_FAILURES.get(case.name)
    return pytest.param(case, id=case.name, marks=[pytest.mark.xfail(reason=reason, strict=True)] if reason else [])


@pytest.mark.parametrize("case", [marked(case) for case in NODE_CASES + MODEL_CASES])
def test_as_it_is(case, tmp_path):
    case.check(tmp_path)


@pytest.mark.parametrize("case", [marked(case) for case in SINGLE_NODES if len(case.graph.input) > 1 and case.is_plain])
@pytest.mark.parametrize("frees_size", [True, False], ids=["free size", "fixed size"])
def test_with_constant_settings(case, frees_size, tmp_path):
    """The suite feeds shapes, axes and weights at run time. Real models hold them, and may leave sizes open instead."""
    onnx.save(case.with_constants(frees_size), tmp_path / "model")
    case.check(tmp_path, tmp_path / "model")


# What the manual says can't be written afresh.
UNWRITABLE = re.compile(
    "bit|cumprod|if|loop|scan|nonmax|roialign|top_k|unique|training_dropout|scatter.*_(max|min)($|_)"
    "|cast.*to_FLOAT16|quantizelinear_(blocked|u?int16)"
)


@pytest.mark.parametrize("case", [case for case in SINGLE_NODES if case.is_plain], ids=lambda case: case.name)
def test_written_afresh(case, tmp_path):
    opset = 19 if onnx.load(case.path).opset_import[0].version != 19 else 20
    finished = run("cntk-convert", case.path, "-o", tmp_path / "model", "--to", "onnx", "--opset", opset)
    if UNWRITABLE.match(case.name) and "can't express these nodes" in finished.stderr:
        return
    assert "written afresh" in finished.stderr
    onnx.checker.check_model(tmp_path / "model", full_check=True)
    case.check(tmp_path, tmp_path / "model")


def in_opset(case, schema):
    """The case with its operator as an older opset has it, or None if that can't say the same."""
    model = case.with_constants()
    node, newest = model.graph.node[0], defs.get_schema(schema.name, model.opset_import[0].version)
    constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
    older_names = {formal.name for formal in schema.inputs}
    kept = []
    for position, name in enumerate(node.input):
        formal = newest.inputs[min(position, len(newest.inputs) - 1)].name
        setting = {"constant_value": "value", "K": "k"}.get(formal, formal)
        if name and setting in schema.attributes:
            value = constants[name]
            is_list = schema.attributes[setting].type.name.endswith("S")
            if value.size == 0:
                return None
            node.attribute.append(helper.make_attribute(setting, value.ravel().tolist() if is_list else value.item()))
        elif name or formal in older_names:
            kept.append(name)
    node.input[:] = kept
    model.opset_import[0].version = max(schema.since_version, 7)
    model.ir_version = 10
    for output in model.graph.output:
        output.type.tensor_type.ClearField("shape")
    return model


def older_forms():
    """For each earlier version of an operator, a few of the cases that ONNX Runtime runs in it."""
    schemas = [schema for schema in defs.get_all_schemas_with_history() if schema.domain == ""]
    for schema in sorted(schemas, key=lambda schema: (schema.name, schema.since_version)):
        opset = max(schema.since_version, 7)
        is_in_use = defs.get_schema(schema.name, opset).since_version == schema.since_version
        if is_in_use and schema.since_version < defs.get_schema(schema.name).since_version:
            yield pytest.param(schema, id=f"{schema.name}-{opset}")


@pytest.mark.parametrize("schema", list(older_forms()))
def test_older_opsets_agree_with_onnx_runtime(schema, tmp_path):
    most_cases = 4
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    cases = [case for case in SINGLE_NODES if case.graph.node[0].op_type == schema.name and case.is_plain]
    cases = [case for case in cases if not case.name.startswith(FAILED_BY_ONNX_RUNTIME)]
    compared = 0
    for position in np.random.default_rng(schema.since_version).permutation(len(cases)):
        case = cases[position]
        if compared == most_cases or not case.graph.input or (model := in_opset(case, schema)) is None:
            continue
        feeds = {port.name: case.inputs[port.name] for port in model.graph.input}
        try:
            expected = onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feeds)
        except Exception:  # noqa: BLE001, S112: its errors have no common type. This opset lacks what the case uses.
            continue
        onnx.save(model, tmp_path / "model")
        found = onnx_suite.scored(tmp_path / "model", feeds, tmp_path)
        for port, wanted in zip(model.graph.output, expected, strict=True):
            np.testing.assert_allclose(found[port.name], wanted, rtol=1e-3, atol=1e-5, strict=True, err_msg=case.name)
        compared += 1
    if compared == 0:
        pytest.skip("ONNX Runtime runs none of the cases in this opset")
