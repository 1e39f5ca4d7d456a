import numpy as np
import onnx
import onnxruntime as ort
import pytest
import torch
from torch.nn import functional

import workbench as wb
from support.families import Fed, assert_lowered_as, case, expected_of, floats
from support.graphs import needs_tensorrt, open_proto, parse
from workbench.edits import ApplyFix

TOKENS = Fed(floats(2, 5, 16), (0, 1))
IDS = Fed(np.int32([[1, 5, 2], [0, 3, 3]]), (0, 1))
MASK = Fed(np.int32([[1, 1, 1, 1, 1], [0, 1, 1, 0, 0]]), (0, 1))
GAIN, SHIFT = floats(16), floats(16)
PROJECTION = (TOKENS, floats(16, 48) / 4, floats(48))
KEYS = Fed(floats(2, 3, 16), (0, 1)), Fed(floats(2, 3, 16), (0, 1))
PAST = Fed(floats(2, 2, 4, 8), (0, 2)), Fed(floats(2, 2, 4, 8), (0, 2))
IMAGE = Fed(floats(2, 4, 6, 6), (0, 2, 3))
TABLES = floats(20, 8), floats(20, 8)


def grouped(length, held, totals, *more, packed=False, **attributes):
    """GroupQueryAttention with four heads of 16 features, two for the keys."""
    parts = [floats(len(totals), length, width) for width in (64, 32, 32)]
    fed = [Fed(np.concatenate(parts, 2), (1,)), None, None] if packed else [Fed(part, (1,)) for part in parts]
    past = [None if held is None else Fed(floats(len(totals), 2, held, 16), (2,)) for _ in range(2)]
    lengths = Fed(np.int32(totals) - 1), np.int32(max(totals))
    return case(
        "GroupQueryAttention", *fed, *past, *lengths, *more, outputs=3, num_heads=4, kv_num_heads=2, **attributes
    )


CASES = {
    "gelu": case("Gelu", TOKENS),
    "bias gelu": case("BiasGelu", TOKENS, SHIFT, version=11),
    "fast gelu": case("FastGelu", TOKENS, SHIFT),
    "quick gelu": case("QuickGelu", TOKENS, alpha=1.0),
    "conv clip": case("FusedConv", IMAGE, floats(4, 2, 3, 3), group=2, activation="Clip", activation_params=[0.0, 2.0]),
    "conv sum": case(
        "FusedConv",
        IMAGE,
        floats(4, 4, 3, 3),
        floats(4),
        IMAGE,
        pads=[1] * 4,
        activation="HardSigmoid",
        activation_params=[0.1, 0.4],
    ),
    "gemm": case(
        "FusedGemm",
        Fed(floats(3, 4)),
        floats(5, 4),
        floats(5),
        transB=1,
        beta=2.0,
        activation="LeakyRelu",
        activation_alpha=0.2,
    ),
    "matmul": case("FusedMatMul", TOKENS, floats(7, 16), transB=1, alpha=0.5),
    "matmul with batches inside": case(
        "FusedMatMul", Fed(floats(5, 2, 3, 4)), Fed(floats(5, 2, 3, 6)), transA=1, transBatchA=1, transBatchB=1
    ),
    "distances": case("CDist", Fed(floats(3, 4)), floats(5, 4), metric="euclidean"),
    "rms": case("SimplifiedLayerNormalization", TOKENS, floats(5, 16), axis=1, domain="", outputs=2),
    "skip": case("SkipLayerNormalization", TOKENS, floats(1, 5, 16), GAIN, SHIFT, GAIN, outputs=[0, 3]),
    "skip in an old opset": case("SkipLayerNormalization", TOKENS, TOKENS, GAIN, version=11, epsilon=0.1),
    "skip rms": case("SkipSimplifiedLayerNormalization", TOKENS, TOKENS, GAIN, SHIFT, outputs=[0, 3]),
    "embed": case("EmbedLayerNormalization", IDS, None, floats(6, 16), floats(9, 16), None, GAIN, SHIFT, outputs=2),
    "embed with everything": case(
        "EmbedLayerNormalization",
        *(IDS, IDS, floats(6, 16), floats(9, 16), floats(6, 16), GAIN, SHIFT, Fed(np.int32([[1, 1, 0], [1, 0, 0]]))),
        np.int32([[4, 2, 0]]),
        outputs=3,
        version=11,
    ),
    "attention": case("Attention", *PROJECTION, MASK, num_heads=2, version=11),
    "attention with ends": case("Attention", *PROJECTION, Fed(np.int32([5, 2]), (0,)), num_heads=4, scale=0.1),
    "attention with starts": case("Attention", *PROJECTION, Fed(np.int32([5, 4, 2, 1])), num_heads=2),
    "attention with a matrix mask": case(
        "Attention",
        *PROJECTION,
        Fed(np.int32(floats(2, 5, 5) > -1)),
        None,
        floats(1, 2, 5, 5),
        num_heads=2,
        mask_filter_value=-2.0,
    ),
    "attention with a past": case(
        "Attention", *PROJECTION, None, Fed(floats(2, 2, 2, 3, 8), (1, 3)), num_heads=2, unidirectional=1, outputs=2
    ),
    "attention with narrow values": case(
        "Attention", TOKENS, floats(16, 36) / 4, floats(36), num_heads=2, qkv_hidden_sizes=[16, 16, 4]
    ),
    "cross attention": case("MultiHeadAttention", TOKENS, *KEYS, floats(48), Fed(np.int32([3, 1])), num_heads=2),
    "cross attention on heads": case("MultiHeadAttention", TOKENS, *PAST, num_heads=2),
    "causal heads with a past": case(
        "MultiHeadAttention",
        TOKENS,
        TOKENS,
        TOKENS,
        None,
        None,
        floats(2, 1, 5, 9),
        *PAST,
        num_heads=2,
        unidirectional=1,
        outputs=3,
    ),
    "causal heads with a mask": case(
        "MultiHeadAttention", TOKENS, TOKENS, TOKENS, None, Fed(np.int32([5, 2])), num_heads=2, unidirectional=1
    ),
    "rotary": case("RotaryEmbedding", TOKENS, Fed(np.int64([3])), floats(9, 4), floats(9, 4)),
    "rotary on a part": case(
        "RotaryEmbedding",
        PAST[0],
        Fed(np.int64([[3, 1, 0, 2]] * 2)),
        floats(9, 2),
        floats(9, 2),
        interleaved=1,
        rotary_embedding_dim=4,
        num_heads=2,
    ),
    "grouped prompt": grouped(5, 0, [5, 5], *TABLES, do_rotary=1),
    "grouped prompt without a cache": grouped(4, None, [4], softcap=1.5, scale=0.3),
    "grouped padded prompt": grouped(5, 0, [5, 3]),
    "grouped step": grouped(1, 4, [5, 3], *TABLES, do_rotary=1, rotary_interleaved=1, packed=True),
    "grouped step in a long cache": grouped(1, 9, [5, 3], local_window_size=2, smooth_softmax=1),
    "grouped chunk": grouped(3, 4, [7], *TABLES, np.int64([[2, 9, 4]]), floats(1, 4, 3, 7), floats(4), do_rotary=1),
}


@pytest.mark.parametrize("name", CASES)
def test_an_operator_computes_what_onnx_runtime_does(name):
    assert_lowered_as("runtime_ops", *CASES[name])


def test_packed_heads_are_the_same_as_separate_ones():
    packed = floats(2, 5, 2, 3, 8)
    parts = [Fed(packed[:, :, :, index].reshape(2, 5, 16)) for index in range(3)]
    expected = expected_of(*case("MultiHeadAttention", *parts, num_heads=2))
    assert_lowered_as("runtime_ops", *case("MultiHeadAttention", Fed(packed), num_heads=2), expected)
    assert_lowered_as(
        "runtime_ops", *case("MultiHeadAttention", parts[0], Fed(packed[:, :, :, 1:]), num_heads=2), expected
    )


def test_the_operators_for_gpus_compute_what_pytorch_does():
    x, gain, shift, skip, kernel = map(
        torch.from_numpy, (floats(2, 3, 3, 8), floats(8), floats(8), floats(2, 8), floats(4, 2, 2, 8))
    )
    total = x + skip[:, None, None]
    normalized = functional.silu(functional.group_norm(total.movedim(-1, 1), 2, gain, shift)).movedim(1, -1)
    first, second = (x + shift).chunk(2, -1)
    for (op_type, *inputs), attributes, expected in (
        (("SkipGroupNorm", gain, shift, skip), {"groups": 2, "activation": 1}, normalized),
        (("BiasSplitGelu", shift), {}, first * functional.gelu(second)),
        (("NhwcConv", kernel), {}, torch.conv2d(x.movedim(-1, 1), kernel.movedim(-1, 1)).movedim(1, -1)),
    ):
        made = case(op_type, Fed(x.numpy(), (0,)), *(item.numpy() for item in inputs), **attributes)
        assert_lowered_as("runtime_ops", *made, {"out0": expected.numpy()})


def test_a_form_that_is_not_covered_is_refused_with_the_reason():
    model, _ = case("Attention", *PROJECTION, num_heads=2, do_rotary=1)
    with pytest.raises(wb.EditError, match="it uses do_rotary"):
        open_proto(model).apply(ApplyFix("runtime_ops"))


@needs_tensorrt
def test_what_the_highest_optimization_level_saves_becomes_an_engine():
    text = """(float[N,3,8,8] x) => (float[N,20,8,8] y) <float[4] twice = {1, 1, 2, 2}> {
        a = Conv<pads = [1, 1, 1, 1]>(x, first) b = Relu(a) c = Conv<pads = [1, 1, 1, 1], group = 32>(b, depthwise)
        d = Conv(c, mix) e = Add(d, b) f = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(e) g = GlobalAveragePool(f)
        h = Mul(f, g) i = Resize<coordinate_transformation_mode = "asymmetric", nearest_mode = "floor">(h, "", twice)
        y = Conv(i, last) }"""
    shapes = {"first": (32, 3, 3, 3), "depthwise": (32, 1, 3, 3), "mix": (32, 32, 1, 1), "last": (20, 32, 1, 1)}
    options = ort.SessionOptions()
    options.optimized_model_filepath, options.log_severity_level = "optimized.onnx", 3
    model = parse(text, **{name: floats(*shape) / 4 for name, shape in shapes.items()})
    ort.InferenceSession(model.SerializeToString(), options)
    assert any(node.domain for node in onnx.load("optimized.onnx").graph.node)
    result = wb.repair("optimized.onnx")
    assert ([fix.comparison.verdict for fix in result.applied], result.remaining) == (["match"], ()), str(result)
