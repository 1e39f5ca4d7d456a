import shlex

import pytest

import workbench as wb
from support.graphs import needs_tensorrt, noise, open_text
from workbench.engines.profiles import profiles_for
from workbench.options.shape_ranges import read_profiles

RANGE = {"audio": ((1, 10), (1, 20), (2, 40))}


@pytest.mark.parametrize(
    "given",
    [
        RANGE,
        {"audio": ["1x10", "[1, 20]", "2X40"]},
        {"audio": ["audio:1x10", "audio:[1,20]", "audio:2x40"]},
        {"audio": "1x10..1x20..2x40"},
        {"audio": {"MIN": [1, 10], "opt": "1,20", "max": "2x40"}},
        {"min": "audio:1x10", "opt": "audio:1x20", "max": "audio:[2,40]"},
        "--minShapes=audio:1x10 --optShapes=audio:1x20 \\\r\n --maxShapes='audio':2x40",
        '--minShapes="audio:1x10" --optShapes="audio:1x20" --maxShapes="audio:2x40"',
        "--trt-min-shapes audio:[1,10] --trt-opt-shapes audio:[1, 20] --trt-max-shapes audio:[2,40]",
        "max=audio:2x40; min = audio:1x10; opt: audio:1x20;",
        "audio:1x10 audio:1x20 audio:2x40",
    ],
)
def test_every_spelling_is_one_profile(given):
    assert read_profiles(given) == [RANGE]


def test_one_shape_fixes_an_input_and_names_may_hold_colons():
    assert read_profiles(["'in:0':1x3,max:[2],in:1:4", {"x": (1, 4)}]) == [
        {"in:0": ((1, 3),) * 3, "max": ((2,),) * 3, "in:1": ((4,),) * 3},
        {"x": ((1, 4),) * 3},
    ]


@needs_tensorrt
@pytest.mark.parametrize(
    ("shapes", "cause"),
    [
        ({"z": ((1, 4),) * 3}, "no input"),
        ("x:1x5", "doesn't fit"),
        ("x:-1x4", "doesn't fit"),
        ({"x": ((3, 4), (2, 4), (1, 4))}, "smallest to the largest"),
        ("min=x:1x4 max=x:2x4", "lacks the opt of x"),
        ("min=x:1x4 min=x:2x4", "twice"),
        ("x:Nx4", "can't be read"),
        (3, "takes a dict"),
    ],
)
def test_wrong_shapes_are_refused(chain, shapes, cause):
    with pytest.raises(wb.InputError, match=cause):
        wb.build(chain, "model.engine", shapes=shapes)


@needs_tensorrt
def test_a_dynamic_axis_gets_a_range_that_is_shown(chain):
    engine = wb.build(chain, "model.engine")
    assert engine.shapes == ({"x": ((1, 4), (2, 4), (8, 4))},)
    assert "[1, 4] to [8, 4]" in engine.findings[0].message
    assert read_profiles(engine.findings[0].fix.partition("as in ")[2]) == list(engine.shapes)


@needs_tensorrt
def test_the_persons_shapes_are_used(chain):
    profiles = [{"x": ((1, 4), (2, 4), (3, 4))}, {"x": ((4, 4), (9, 4), (99, 4))}]
    engine = wb.build(chain, "model.engine", shapes=profiles)
    assert (list(engine.shapes), engine.findings) == (profiles, ())
    assert shlex.split(engine.command)[8:10] == ["--profile=1", "--minShapes=x:4x4"]


@needs_tensorrt
def test_axes_with_one_name_have_one_range():
    graph = open_text("(float[N] a, float[N] b) => (float[N] y) { y = Add(a, b) }")
    with pytest.raises(wb.InputError, match="The axis N"):
        wb.build(graph, "model.engine", shapes="a:2,b:3")


@needs_tensorrt
def test_a_profile_that_breaks_a_reshape_fails_and_a_proposal_is_narrowed():
    text = "(float[1,L] x) => (float[?,4096] y) <int64[2] rows = {-1, 4096}> { [fold] y = Reshape(x, rows) }"
    with pytest.raises(wb.BuildError, match="smallest shapes") as caught:
        wb.build(open_text(text), "model.engine", shapes={"x": ("1x100", "1x4096", "1x8192")})
    assert caught.value.findings[0].node == "fold"
    engine = wb.build(open_text(text), "model.engine")
    assert engine.shapes == ({"x": ((1, 4096), (1, 4096), (1, 16384))},)


@needs_tensorrt
def test_an_error_shows_the_proposed_ranges_only_if_it_is_about_a_profile():
    def codes(last_operator):
        text = f"""(float[1,L] x, float[N,2,2] z) => (float[?,64] y, float w) <int64[2] rows = {{-1, 64}}> {{
            y = Reshape(x, rows) w = {last_operator}(z) }}"""
        with pytest.raises(wb.BuildError) as caught:
            wb.build(open_text(text), "model.engine", shapes={"x": ("1x10", "1x64", "1x128")})
        return [finding.code for finding in caught.value.findings]

    assert codes("ReduceSum <keepdims = 0> ") == ["profile-mismatch", "proposed-profile"]
    assert codes("Det") == ["unsupported-operator"]


@needs_tensorrt
def test_an_input_that_holds_sizes_takes_values():
    graph = open_text("(float[1] x, int64[2] s) => (float[?,?] y) { e = Expand(x, s) y = Mul(e, w) }", w=noise(1))
    with pytest.raises(wb.BuildError, match="values of the input s"):
        wb.build(graph, "model.engine")
    assert wb.build(graph, "model.engine", shapes={"s": ((1, 1), (4, 4), (8, 9))}).size


@needs_tensorrt
def test_an_input_without_a_rank_gets_it_from_its_shapes():
    graph = open_text("(float[] x) => (float[] y) { y = Relu(x) }")
    with pytest.raises(wb.InputError, match="how many axes"):
        wb.build(graph, "model.engine")
    assert wb.build(graph, "model.engine", shapes="x:4x8").inputs[0].shape == (None, None)


CACHED = """(int64[batch, sequence] ids, int64[batch, "past+sequence"] mask, float[batch, 2, past, 4] cache) => (y) {
    y = Identity(cache) }"""


@pytest.mark.parametrize(
    ("given", "lengths"),
    [
        (None, [(1, 64), (1, 128), (0, 64)]),
        ("min=cache:1x2x0x4 opt=cache:1x2x8x4 max=cache:1x2x1024x4", [(1, 1024), (1, 2048), (0, 1024)]),
        ("min=mask:1x1 opt=mask:1x21 max=mask:1x100", [(1, 40), (1, 100), (0, 60)]),
    ],
)
def test_a_cache_may_be_empty_and_a_sum_follows_its_terms(given, lengths):
    (profile,) = profiles_for(open_text(CACHED), read_profiles(given)).complete
    sizes = [[shape[axis] for shape in profile[name]] for name, axis in (("ids", 1), ("mask", 1), ("cache", 2))]
    assert [(low, high) for low, _, high in sizes] == lengths
    assert [new + past for new, past in zip(sizes[0], sizes[2], strict=True)] == sizes[1]
