from functools import partial

import ml_dtypes
import numpy as np
import pytest

import workbench as wb
from support.families import Fed, assert_lowered_as, case, floats, levels
from support.graphs import needs_tensorrt, open_text, ops
from workbench.doctor.fix_verifier import FixVerifier
from workbench.doctor.proposals import Proposal
from workbench.edits import ApplyFix

standard = partial(case, domain="", version=21)
scale, zero = np.float32, np.uint8

REAL = Fed(floats(2, 6, 4) * 3, (0,))
TIES = Fed(np.arange(-300, 300, dtype=np.float32) / 2)
ROWS = Fed(levels(2, 5, 16), (0, 1)), scale(0.02), zero(117)
OTHER_ROWS = Fed(levels(5, 1)), scale(0.035), zero(40)
IMAGE = Fed(levels(2, 4, 6, 4), (0,)), scale(0.02), zero(117)
COLUMNS = levels(16, 6, dtype=np.int8), abs(floats(6)) / 50, levels(6, dtype=np.int8) // 8
KERNEL = levels(6, 2, 3, 3, dtype=np.int8), abs(floats(6)) / 50, np.zeros(6, np.int8)
TARGET = scale(0.0437), zero(101)
BIAS = np.int32([900, -1400, 20, 3100, 0, 5])
TOKENS = Fed(floats(2, 5, 40), (0, 1))


def lstm(directions, *more, **attributes):
    weights = [levels(directions, rows, 12, dtype=np.int8) for rows in (4, 3)]
    grid = abs(floats(directions, 12)) / 50, np.zeros((directions, 12), np.int8)
    optional = [*more, *[None] * (5 - len(more))]
    x = Fed(floats(5, 2, 4), (0, 1))
    return case("DynamicQuantizeLSTM", x, *weights, *optional, *grid, *grid, outputs=3, hidden_size=3, **attributes)


CASES = {
    "ties and limits": standard("QuantizeLinear", TIES, scale(1), zero(101), version=10),
    "no zero point": standard("QuantizeLinear", TIES, scale([1])),
    "per axis": standard("QuantizeLinear", REAL, abs(floats(4)) / 9, np.int8([3, -9, 0, 100]), axis=-1),
    "int16": standard("QuantizeLinear", REAL, scale(1e-4), np.int16(-500)),
    "blocks": standard("QuantizeLinear", REAL, abs(floats(2, 2, 4)) / 9, levels(2, 2, 4), block_size=4),
    "dequantize": standard("DequantizeLinear", *ROWS),
    "dequantize int32": standard("DequantizeLinear", Fed(BIAS), COLUMNS[1], axis=0),
    "dequantize to half": standard("DequantizeLinear", ROWS[0], np.float16(0.02), zero(3)),
    "dynamic": standard("DynamicQuantizeLinear", REAL, outputs=3),
    "dynamic on zeros": standard("DynamicQuantizeLinear", Fed(np.zeros(3, np.float32)), outputs=3),
    "dynamic below zero": standard("DynamicQuantizeLinear", Fed(-abs(floats(9))), outputs=3, version=11),
    "integer matmul": standard("MatMulInteger", ROWS[0], COLUMNS[0], Fed(zero(9)), COLUMNS[2]),
    "integer conv": standard("ConvInteger", IMAGE[0], levels(6, 4, 3, 3), zero(9), zero(120), pads=[1, 0, 2, 1]),
    "matmul": standard("QLinearMatMul", *ROWS, *COLUMNS, *TARGET),
    "conv": standard("QLinearConv", *IMAGE, *KERNEL, *TARGET, BIAS, group=2, pads=[1] * 4, strides=[2, 1]),
    "conv with channels last": case("QLinearConv", *IMAGE, *KERNEL, *TARGET, group=2, channels_last=1),
    "gemm": case("QGemm", Fed(levels(16, 3)), *ROWS[1:], *COLUMNS, BIAS, *TARGET, transA=1, alpha=0.5),
    "gemm to floats": case("QGemm", Fed(levels(3, 16)), *ROWS[1:], COLUMNS[0].T, *COLUMNS[1:], transB=1),
    "matmul to floats": case(
        "MatMulIntegerToFloat", ROWS[0], COLUMNS[0], ROWS[1], COLUMNS[1], ROWS[2], COLUMNS[2], floats(6)
    ),
    "dynamic matmul": case("DynamicQuantizeMatMul", Fed(floats(2, 3, 16)), *COLUMNS, floats(6)),
    "attention": case(
        "QAttention",
        ROWS[0],
        levels(16, 48, dtype=np.int8),
        floats(48),
        ROWS[1],
        scale(0.004),
        Fed(np.int32([5, 2])),
        ROWS[2],
        num_heads=2,
    ),
    "add": case("QLinearAdd", *ROWS, *OTHER_ROWS, *TARGET),
    "add with ties": case(
        "QLinearAdd", ROWS[0], scale(1), zero(7), OTHER_ROWS[0], scale(1), zero(2), scale(2), zero(3)
    ),
    "mul": case("QLinearMul", *ROWS, *OTHER_ROWS, *TARGET),
    "sigmoid": case("QLinearSigmoid", *ROWS, scale(1 / 256), zero(0)),
    "leaky relu": case("QLinearLeakyRelu", *ROWS, *TARGET, alpha=0.3),
    "softmax": case("QLinearSoftmax", *ROWS, scale(1 / 256), zero(0), axis=1, opset=13),
    "global pool": case("QLinearGlobalAveragePool", *IMAGE, scale(0.0071), zero(99), channels_last=1),
    "average pool": case("QLinearAveragePool", *IMAGE, *TARGET, kernel_shape=[3, 2], pads=[1, 0, 1, 0], strides=[2, 2]),
    "max pool": case("NhwcMaxPool", IMAGE[0], kernel_shape=[2, 2], pads=[1, 0, 1, 0]),
    "concat": case("QLinearConcat", *TARGET, *ROWS, ROWS[0], *TARGET, axis=1),
    "where": case("QLinearWhere", Fed(floats(16) > 0), *ROWS, *OTHER_ROWS, *TARGET),
    "embed": case(
        "QEmbedLayerNormalization",
        *(
            Fed(np.int32([[1, 3]])),
            Fed(np.int32([[0, 1]])),
            levels(4, 8),
            levels(5, 8),
            levels(2, 8),
            levels(8),
            levels(8),
        ),
        *(None, *scale([0.02, 0.01, 0.03, 0.01, 0.02]), *zero([100, 120, 90, 30, 128])),
        outputs=2,
    ),
    "4 bits": case("MatMulNBits", TOKENS, levels(6, 3, 8), floats(6, 3) / 9, K=40, N=6, block_size=16),
    "4 bits with zero points": case(
        "MatMulNBits", TOKENS, levels(9, 3, 8), floats(27) / 9, levels(9, 2), None, floats(9), K=40, N=9, block_size=16
    ),
    "2 bits": case(
        "MatMulNBits", TOKENS, levels(6, 3, 4), floats(6, 3) / 9, levels(6, 1), K=40, N=6, block_size=16, bits=2
    ),
    "float zero points": case(
        "MatMulNBits", TOKENS, levels(6, 3, 8), floats(6, 3) / 9, floats(6, 3), K=40, N=6, block_size=16
    ),
    "fp4": case("MatMulBnb4", TOKENS, levels(120), floats(15), K=40, N=6, block_size=16, quant_type=0),
    "nf4": case("MatMulBnb4", TOKENS, levels(120), floats(15), K=40, N=6, block_size=16, quant_type=1),
    "gather bytes": case(
        "GatherBlockQuantized", levels(5, 16), Fed(np.int64([[4, -2]]), (1,)), floats(5, 2), levels(5, 1), block_size=16
    ),
    "gather int4": case(
        "GatherBlockQuantized",
        (levels(5, 32, dtype=np.int8) // 8).astype(ml_dtypes.int4),
        Fed(np.int32([1, 9])),
        floats(5, 2),
        block_size=16,
    ),
    "lstm": lstm(1),
    "lstm both ways": lstm(
        2, floats(2, 24), Fed(np.int32([5, 5])), floats(2, 2, 3), floats(2, 2, 3), direction="bidirectional"
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_an_operator_computes_what_onnx_runtime_does(name):
    assert_lowered_as("quantized", *CASES[name])


def test_int4_weights_in_blocks_become_floats():
    numbers, zeros = ((levels(*shape) // 16).astype(ml_dtypes.uint4) for shape in ((7, 3), (2, 3)))
    made = standard("DequantizeLinear", numbers, floats(2, 3), zeros, axis=0, block_size=4)
    assert_lowered_as("quantized_weights", *made)


@needs_tensorrt
def test_no_integers_are_left_between_the_quantized_nodes_and_the_cost_is_told():
    text = """(float[N,2,4,4] x, int64[N] row) => (float[N,8] y) <float s = {0.03}, uint8 z = {101}> {
        [first] q = QuantizeLinear(x, s, z) p = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(q) f = Flatten(p)
        e = Gather(table, row) a = com.microsoft.QLinearAdd(f, s, z, e, s, z, s, z) d = DequantizeLinear(a, s, z)
        y = com.microsoft.QuickGelu(d) }"""
    result = wb.repair(open_text(text, imports=', "com.microsoft": 1', table=levels(9, 8)))
    (fix,) = result.applied
    assert (fix.comparison.verdict, result.remaining, "Cast" in ops(result.graph)) == ("match", (), False)
    assert "no longer int8" in str(fix)


@pytest.mark.parametrize("op_type", ["QLinearAdd", "QLinearMul"])
@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
def test_every_pair_of_levels_is_rounded_as_the_kernel_does(op_type, dtype):
    left, right = map(Fed, np.indices((256, 256)).astype(dtype))
    for scales in scale([[0.03, 0.07, 0.1], [0.011, 0.023, 0.017], [0.3, 0.1, 0.6]]):
        made = case(op_type, left, scales[0], dtype(17), right, scales[1], dtype(90), scales[2], dtype(33))
        assert_lowered_as("quantized", *made)


@needs_tensorrt
def test_a_quantized_table_is_not_blamed_for_being_cut_off_from_its_reader():
    text = """(int64[N] row) => (float[N,8] y) <float s = {0.03}, uint8 z = {101}> {
        e = Gather(table, row) [bad] d = DequantizeLinear(e, s, z) y = Relu(d) }"""
    assert [finding.nodes for finding in wb.diagnose(open_text(text, table=levels(9, 8))).findings] == [("bad",)]


def test_a_model_that_amplifies_one_rounded_level_gets_its_fix_verified_on_small_inputs():
    layer = """m{0} = com.microsoft.DynamicQuantizeMatMul(x{0}, w, s)
        n{0} = com.microsoft.SkipLayerNormalization(m{0}, x{0}, g) x{1} = Sin(n{0})"""
    body = " ".join(layer.format(at, at + 1) for at in range(24))
    text = f"(float[N,L,256] x0) => (float[N,L,256] x24) <float s = {{0.05}}> {{ {body} }}"
    weights = {"w": levels(256, 256, dtype=np.int8), "g": np.full(256, 3, np.float32)}
    graph = open_text(text, imports=', "com.microsoft": 1', **weights)
    is_kept, comparison = FixVerifier(None, graph).judge(graph, Proposal("", (), graph.apply(ApplyFix("quantized"))))
    assert (is_kept, comparison.verdict, "small inputs 1" in comparison.trials) == (True, "match", True)
