import numpy as np
import pytest
import torch
from torch import fft, linalg
from torch.nn import functional
from torchvision import ops

import workbench as wb
from support.graphs import needs_tensorrt, noise, run
from support.models import load_function
from workbench.exporting.workarounds.translations import Translations


def tensor(*shape, seed=0):
    return torch.from_numpy(noise(*shape, seed=seed))


X, Y, IMAGE, AUDIO = tensor(5, 6), tensor(5, 6, seed=1), tensor(2, 4, 7, 9), tensor(2, 90)
Z, SQUARE, WINDOW = torch.complex(X, Y), tensor(2, 4, 4), torch.hann_window(12) + 0.1
SPECTRUM = torch.stft(AUDIO, 16, 5, 12, WINDOW, return_complex=True)
GAPS = X.masked_fill(Y > 1, torch.nan)
EDGES = torch.tensor([0.0, -0.0, 1, -1, 3e-20, 1e30, torch.inf, -torch.inf, torch.nan])
INTEGERS = (X * 50).int()
INDEX = torch.tensor([1, 3, 1, 0, 1])
BOXES = torch.tensor([[0, 1.2, 0.5, 7.9, 6.1], [1, -2, 3, 20, 3.4], [1, 30, 30, 40, 40]])


def assigned():
    z = torch.zeros(5, 6, dtype=torch.cfloat)
    z[1:, :2] = Z[1:, 2:4]
    z[0] = 2j
    z *= Y
    return z


CALLS = {
    "stft": lambda: torch.stft(AUDIO, 16, 5, 12, WINDOW, normalized=True, return_complex=True),
    "stft of one signal": lambda: torch.stft(
        AUDIO[0], 12, window=WINDOW, center=False, onesided=False, return_complex=True
    ),
    "stft of complex": lambda: torch.stft(Z.flatten(), 12, window=WINDOW, pad_mode="constant"),
    "stft aligned": lambda: torch.stft(AUDIO, 16, 5, 12, WINDOW, False, return_complex=True, align_to_window=True),
    "istft": lambda: torch.istft(SPECTRUM, 16, 5, 12, WINDOW, normalized=True),
    "istft shorter": lambda: torch.istft(SPECTRUM[0], 16, 5, 12, WINDOW, length=33),
    "istft longer": lambda: torch.istft(SPECTRUM, 16, 5, window=torch.ones(16), center=False, length=120),
    "istft of both sides": lambda: torch.istft(SPECTRUM, 9, 2, window=WINDOW[:9], onesided=False, return_complex=True),
    "fft": lambda: (fft.fft(X, 9), fft.ifft(Z, 3, 0, "ortho"), fft.fftn(Z), fft.ifft2(X, (4, 8), norm="forward")),
    "real fft": lambda: (
        fft.rfft2(X, (-1, 9)),
        fft.irfft(Z, 5),
        fft.irfftn(Z, dim=(1, 0)),
        fft.hfft2(Z),
        fft.ihfftn(X),
    ),
    "frequencies": lambda: (fft.fftshift(Z), fft.ifftshift(X, 0), fft.fftfreq(5, 0.1), fft.rfftfreq(6)),
    "windows": lambda: (torch.hann_window(8), torch.blackman_window(7, False), torch.bartlett_window(6)),
    "more windows": lambda: (torch.hamming_window(1), torch.kaiser_window(9, True, 5.0)),
    "complex arithmetic": lambda: (1 - Z * Z.conj() / (Z + X) + 2j * Y, 3 / Z, Z**3, Z**0.3, Z.sqrt(), Z.log().exp()),
    "complex sizes": lambda: (Z.abs(), Z.angle(), Z.sgn(), Z.norm(dim=1), torch.polar(X.abs(), Y)),
    "complex products": lambda: (Z @ Z.mH, torch.einsum("ab,cb,ab->ac", Z, Z, Z), functional.linear(Z, Z, Z[:, 0])),
    "complex shapes": lambda: (torch.cat([Z, X]).T[1:], Z.chunk(2), torch.where(X > 0, Z, 1j), Z.roll(2, 1), X.to(Z)),
    "complex systems": lambda: (linalg.solve(Z[:, :5], Z[0, :5]), linalg.solve(Z[:, :5], Z), Z[:, 1:].inverse()),
    "complex waves": lambda: (Z.sin(), Z.cos()),
    "complex assignment": assigned,
    "adaptive average": lambda: functional.adaptive_avg_pool3d(IMAGE, (2, None, 11)),
    "adaptive maximum": lambda: functional.adaptive_max_pool2d(IMAGE.round(), (3, 4), return_indices=True),
    "adaptive maximum of a row": lambda: (functional.adaptive_max_pool1d(X, 4), torch.adaptive_max_pool1d(X, 3)),
    "area": lambda: functional.interpolate(IMAGE, scale_factor=0.6, mode="area"),
    "antialias": lambda: functional.interpolate(IMAGE, scale_factor=(0.5, 1.3), mode="bicubic", antialias=True),
    "antialias at corners": lambda: functional.interpolate(IMAGE, 4, None, "bilinear", True, antialias=True),
    "divisor": lambda: functional.avg_pool2d(IMAGE, (3, 2), 2, 1, ceil_mode=True, divisor_override=5),
    "regions": lambda: [pool(IMAGE, BOXES, 2, 0.9) for pool in (ops.roi_pool, ops.ps_roi_pool, ops.ps_roi_align)],
    "batch statistics": lambda: functional.batch_norm(IMAGE, None, None, X[0, :4], Y[0, :4], training=True),
    "layer norm": lambda: torch.native_layer_norm(X, [6], Y[0], None, 0.1),
    "bags": lambda: [
        functional.embedding_bag(INDEX, X, torch.tensor([0, 2, 2]), mode=mode, padding_idx=3)
        for mode in ("sum", "mean", "max")
    ],
    "equal bags": lambda: functional.embedding_bag(INDEX[None], X.clone(), max_norm=1.0),
    "experts": lambda: functional.grouped_mm(tensor(6, 4), SQUARE, offs=torch.tensor([2, 6], dtype=torch.int32)),
    "output padding": lambda: functional.conv_transpose1d(X, tensor(5, 2, 3), X[0, :2], 2, 1, 2, dilation=3),
    "cropping pad": lambda: functional.pad(IMAGE, (3, -9, -2, 1), "replicate"),
    "order": lambda: (GAPS.median(1), GAPS.nanmedian(0, True), X.kthvalue(2, 0), INTEGERS.sort(stable=True)),
    "mode": lambda: X.round().mode().values,
    "search": lambda: torch.searchsorted(X, Y, side="right", sorter=X.argsort(), out_int32=True),
    "buckets": lambda: (torch.bucketize(GAPS, X[0].sort().values), torch.isin(INTEGERS, INTEGERS[0], invert=True)),
    "scans": lambda: (GAPS.cummax(1), AUDIO.round().cummin(1), INDEX.cumprod(0), (AUDIO * 99).logcumsumexp(1)),
    "distances": lambda: (torch.cdist(X, Y, 0.5), torch.cdist(AUDIO.T, X[:, :2]), functional.pdist(X, 3)),
    "histograms": lambda: (
        X.histc(4),
        X.histogram(3, weight=Y.abs(), density=True),
        torch.histogramdd(X[:, :2], [2, 3]),
    ),
    "moments": lambda: (X.cov(aweights=Y[0].abs()), X.corrcoef(), X.aminmax(), X.amax()),
    "masks": lambda: (X.masked_scatter(Y[0] > 0, Y), X.masked_select(Y[0] > 0), (X > 1).nonzero_static(size=9)),
    "scatters": lambda: (X.index_reduce(0, INDEX, Y, "mean", include_self=False), X.put(INDEX - 2, Y[:, 0], True)),
    "scatter in place": lambda: X.clone().scatter_(1, INDEX[:, None], 2.0, reduce="multiply"),
    "diagonals": lambda: (X.diagonal_scatter(Y[0, :4], -1), AUDIO.reshape(-1, 4).clone().fill_diagonal_(7, wrap=True)),
    "segments": lambda: torch.segment_reduce(X, "mean", lengths=torch.tensor([2, 0, 3])),
    "picks": lambda: (X.repeat_interleave(INDEX, 0, output_size=6), X.narrow(1, INDEX[1], 2), torch.combinations(X[0])),
    "scalars": lambda: (X[0, 0].kthvalue(1), X[0, 0].prod(0), X[0, 0].softmax(0), X.squeeze(1)),
    "systems": lambda: (linalg.solve(SQUARE, X[:3, :4], left=False), linalg.inv_ex(SQUARE), linalg.slogdet(SQUARE)),
    "triangles": lambda: linalg.solve_triangular(X[:, :5], Y, upper=False, unitriangular=True),
    "matrix functions": lambda: (SQUARE.matrix_exp(), SQUARE.matrix_power(-2), torch.vander(X[0])),
    "signs": lambda: (EDGES[:8, None].atan2(EDGES[:8]), EDGES[:8].signbit(), EDGES[:, None].hypot(EDGES)),
    "tails": lambda: (functional.logsigmoid(X * 99), X.sigmoid().logit(0.6), (X * 9).i0()),
    "ranges": lambda: (torch.arange(0.1, 1.1), torch.linspace(X[0, 0], 4, 6), torch.linspace(3, 4, 1)),
    "numbers first": lambda: (12 // (INDEX - 2), 12 % (INDEX - 2), 2.5 // X),
    "shifts": lambda: (INTEGERS >> 3, INTEGERS << torch.arange(6) * 6, INTEGERS.to(torch.uint8) << 5, INTEGERS << 29),
}


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", CALLS)
def test_a_translation_gives_what_pytorch_gives(name):
    expected = CALLS[name]()
    with Translations() as translations:
        actual = CALLS[name]()
    assert translations.is_used
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=1e-4, equal_nan=True)


def test_the_bits_of_floats_are_exact():
    numbers = torch.cat([EDGES, X.flatten(), 2.0 ** torch.arange(-20, 20)])
    expected = numbers.frexp(), numbers.nextafter(numbers.flip(0))
    with Translations() as translations:
        actual = numbers.frexp(), numbers.nextafter(numbers.flip(0))
    assert translations.is_used
    torch.testing.assert_close(actual, expected, atol=0, rtol=0, equal_nan=True)


def enhance(self, x):
    window = torch.hamming_window(12)
    spectrum = torch.stft(x, 16, 5, 12, window, return_complex=True)
    return torch.istft(spectrum * spectrum.abs().sigmoid(), 16, 5, 12, window, length=x.shape[1])


def filtered(self, x):
    spectrum = fft.fftshift(fft.fft(x, 2 * x.shape[1]), 1)
    return fft.irfft(spectrum * torch.exp(1j * torch.linspace(0, 1, spectrum.shape[1])), x.shape[1])


def pooled(self, x):
    return functional.adaptive_avg_pool1d(x, 7) + functional.adaptive_max_pool1d(x, 7), x.kthvalue(2).indices


@needs_tensorrt
@pytest.mark.parametrize("forward", [enhance, filtered, pooled])
def test_repair_translates_a_model_and_keeps_its_axes_free(forward):
    model = load_function(forward, AUDIO)
    result = wb.repair(model, dynamic={"x": {0: "batch", 1: "length[20..200]"}})
    assert "translations" in result.recipe.export["workarounds"]
    assert result.remaining == ()
    other = tensor(3, 131)
    expected = torch.utils._pytree.tree_leaves(model.module(other))
    for actual, wanted in zip(run(result.graph, x=other.numpy()).values(), expected, strict=True):
        np.testing.assert_allclose(actual, wanted, atol=1e-4)


def test_a_resize_that_pytorch_gets_wrong_doesnt_count_against_the_export():
    def forward(self, x):
        return functional.interpolate(x, scale_factor=0.5, mode="bilinear", antialias=True)

    model = load_function(forward, IMAGE)
    result = wb.export(model, workarounds="translations", dynamic="x:3=width[2..20]").comparison
    assert result.verdict == "match"
    assert "width of 1" in str(result)


@pytest.mark.parametrize(
    ("call", "limit"),
    [
        (lambda: torch.eye(33).inverse(), "32 rows"),
        (lambda: torch.cdist(torch.ones(20_000, 1), torch.ones(20_000, 1), 1), "268,435,456"),
    ],
)
def test_a_translation_that_would_be_too_large_is_refused(call, limit):
    with pytest.raises(wb.ExportError, match=limit) as raised, Translations():
        call()
    assert raised.value.findings[0].code == "past-limit"


def test_the_doctor_names_the_limit_and_the_line():
    result = wb.repair(load_function(lambda self, x: x.inverse(), tensor(33, 33)))
    assert "limit of 32 rows" in result.remaining[-1].message
    assert "x.inverse()" in result.remaining[-1].source.text


def test_a_check_of_a_whole_tensor_does_not_stop_the_export():
    def forward(self, x):
        torch._check_tensor_all(x < 1e9)
        return x * 2

    graph = wb.export(load_function(forward), workarounds="translations")
    assert run(graph, x=np.ones((2, 4), np.float32))["output"].tolist() == [[2] * 4] * 2


@needs_tensorrt
@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_the_maximum_of_a_group_that_is_all_masked_is_minus_infinity():
    def forward(self, x):
        masked = x.masked_fill(x < 0, -torch.inf)
        return torch.zeros(3).scatter_reduce(0, torch.tensor([0, 0, 1]), masked, "amax", include_self=False)

    result = wb.repair(load_function(forward, torch.tensor([1.0, 2, -1])))
    assert run(result.graph, x=np.float32([-1, -2, 3]))["output"].tolist() == [-np.inf, 3, 0]
