import numpy as np
import pytest

import workbench as wb
from support.graphs import needs_tensorrt, noise, open_proto, parse, run
from support.lowering import assert_lowered, one_node
from workbench.edits import ApplyFix


@pytest.mark.parametrize("is_free", [False, True])
@pytest.mark.parametrize("length", [None, 5, 12])
@pytest.mark.parametrize(("parts", "inverse", "onesided"), [(1, 0, 0), (1, 0, 1), (2, 0, 0), (2, 1, 0)])
def test_dft(parts, inverse, onesided, length, is_free):
    inputs = {"x": noise(2, 8, 3, parts), "length": length and np.array(length), "axis": np.array(1)}
    free = {"x": [0, 1]} if is_free else None
    model, feed = one_node(
        "DFT", inputs, constant=["length", "axis"], free=free, opset=20, inverse=inverse, onesided=onesided
    )
    others = [{"x": noise(1, size, 3, parts)} for size in (7, 33) if is_free]
    assert_lowered("dft", model, feed, *others, atol=1e-4, builds=is_free and onesided and not length)


@pytest.mark.parametrize("length", [5, 12, 14, 15, 20])
def test_the_inverse_of_a_real_transform_is_numpys(length):
    """ONNX Runtime is no oracle here: it doesn't cut a spectrum that is longer than needed."""
    text = """(float[N,2] x, float[L] like) => (float[L,1] y) {
        n = Size(like) [bad] y = DFT<axis = 0, inverse = 1, onesided = 1>(x, n) }"""
    spectrum = noise(8, 2)
    result = run(open_proto(parse(text)).apply(ApplyFix("dft")), x=spectrum, like=noise(length))["y"]
    np.testing.assert_allclose(result[:, 0], np.fft.irfft(spectrum @ [1, 1j], length), atol=1e-5)


@pytest.mark.parametrize("onesided", [0, 1])
def test_stft_with_a_computed_window(onesided):
    inputs = {"x": noise(2, 50, 1), "step": np.array(3), "window": noise(8)}
    model, feed = one_node("STFT", inputs, constant=["step"], free={"x": [0, 1]}, onesided=onesided)
    assert_lowered("stft", model, feed, {"x": noise(1, 21, 1), "window": noise(8)}, builds=onesided)


def integers(dtype, shape, seed=0):
    limits = np.iinfo(dtype)
    values = np.random.default_rng(seed).integers(limits.min, limits.max, shape, dtype, endpoint=True)
    values.flat[:3] = limits.min, limits.max, 0
    return values


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.uint32, np.int32, np.int64, np.uint64])
@pytest.mark.parametrize("op_type", ["BitwiseAnd", "BitwiseOr", "BitwiseXor", "BitwiseNot"])
def test_bitwise_operators(op_type, dtype):
    inputs = {"x": integers(dtype, (9, 1))} | ({} if op_type == "BitwiseNot" else {"z": integers(dtype, 9, 1)})
    builds = (op_type, dtype) == ("BitwiseXor", np.int64)
    assert_lowered("bits", *one_node(op_type, inputs, free={"x": [0]}), builds=builds)


@pytest.mark.parametrize("mask", [15, 0, 0x50, -4, [3, 255]])
def test_a_constant_mask(mask):
    inputs = {"mask": np.array(mask, np.int32), "x": integers(np.int32, (9, 2))}
    assert_lowered("bits", *one_node("BitwiseAnd", inputs, constant=["mask"]))


@pytest.mark.parametrize("dtype", [np.uint8, np.uint32, np.uint64])
@pytest.mark.parametrize("direction", ["LEFT", "RIGHT"])
def test_shifts(direction, dtype):
    inputs = {"x": integers(dtype, (9, 1)), "by": np.arange(np.iinfo(dtype).bits, dtype=dtype)}
    assert_lowered("bits", *one_node("BitShift", inputs, direction=direction, opset=11))


@pytest.mark.parametrize("shape", [(1, 1), (2, 2), (4, 3, 3), (2, 3, 6, 6)])
def test_determinant(shape):
    model, feed = one_node("Det", {"x": noise(*shape)})
    swapped = np.broadcast_to(np.eye(shape[-1], dtype=np.float32)[::-1], shape).copy()
    assert_lowered(
        "determinant", model, feed, {"x": swapped}, {"x": np.ones(shape, np.float32)}, builds=len(shape) == 3
    )


@pytest.mark.parametrize("exclusive", [0, 1])
@pytest.mark.parametrize("reverse", [0, 1])
def test_cumprod(reverse, exclusive):
    inputs = {"x": noise(9, 2).round(), "axis": np.array(0)}
    model, feed = one_node(
        "CumProd", inputs, constant=["axis"], free={"x": [0]}, opset=26, reverse=reverse, exclusive=exclusive
    )
    assert_lowered("cumprod", model, feed, {"x": noise(1, 2)}, {"x": noise(16, 2)}, builds=reverse and exclusive)


@pytest.mark.parametrize(
    ("fix", "op_type", "inputs", "options"),
    [
        ("vectors", "ArgMin", {"x": np.float32([3, 1, 1, 2])}, {"keepdims": 0}),
        ("vectors", "ArgMax", {"x": np.float32([3, 1, 3, 2])}, {"select_last_index": 1}),
        ("clip", "Clip", {"x": np.arange(4), "low": None, "high": np.int64(2)}, {}),
        ("wider_type", "MaxPool", {"x": np.uint8([[[3, 200, 7]]])}, {"kernel_shape": [2]}),
        ("vectors", "LogSoftmax", {"x": noise(4)}, {}),
        ("vectors", "ReduceL2", {"x": np.float32(-3)}, {}),
        (
            "dilated_kernel",
            "ConvTranspose",
            {"x": noise(1, 2, 4, 5), "w": noise(2, 3, 2, 3)},
            {"strides": [2, 3], "dilations": [3, 2], "constant": "w"},
        ),
        ("vectors", "MatMul", {"x": noise(4), "z": noise(2, 4, 3)}, {}),
        ("integer_product", "MatMul", {"x": np.arange(24).reshape(2, 3, 4), "z": np.arange(4) - 2}, {}),
        ("wider_type", "ReduceMax", {"x": noise(4, 2) > 0.5}, {"opset": 20}),
        ("wider_type", "Clip", {"x": np.int8([-9, 3, 90]), "low": np.int8(-1)}, {}),
        (
            "batch_norm",
            "BatchNormalization",
            {"x": noise(3, 2, 4), **{name: noise(2, seed=ord(name)) for name in "sbmv"}},
            {"training_mode": 1, "outputs": 3},
        ),
    ],
)
def test_small_refusals(fix, op_type, inputs, options):
    assert_lowered(fix, *one_node(op_type, inputs, **options), builds=True)


@needs_tensorrt
@pytest.mark.parametrize(("dtype", "holder"), [("int16", "int32"), ("uint16", "int32"), ("uint32", "int64")])
def test_integers_that_tensorrt_lacks_wrap_as_before_and_the_engine_says_what_it_takes(dtype, holder):
    text = f"({dtype}[9] x) => ({dtype}[9] y) {{ [square] a = Mul(x, x) y = Sub(a, x) }}"
    result = wb.repair(open_proto(parse(text)))
    values = integers(dtype, 9)
    np.testing.assert_array_equal(run(result.graph, x=values)["y"], values * values - values, strict=True)
    engine = wb.build(result.graph, "model.engine", optimization_level=0)
    assert [item.dtype for item in (*engine.inputs, *engine.outputs)] == [holder, holder]
    assert [finding.code for finding in engine.findings] == ["interface-changed"] * 2


@needs_tensorrt
def test_a_fix_of_an_integer_division_is_checked_on_divisors_other_than_zero():
    result = wb.repair(open_proto(parse("(int16[3] x, int16[3] d) => (int16[3] y) { y = Div(x, d) }")))
    assert [fix.comparison.verdict for fix in result.applied] == ["match"]
    assert run(result.graph, x=np.int16([-7, 9, 300]), d=np.int16([2, -3, 7]))["y"].tolist() == [-3, -3, 42]


def test_an_einsum_with_capital_letters():
    inputs = {"x": noise(2, 3, 5), "z": noise(2, 4, 5, seed=1)}
    model, feed = one_node("Einsum", inputs, free={"x": [1]}, equation="B I d, B i d -> B i I")
    assert_lowered("einsum", model, feed, builds=True)
