import pytest
import torch
from torch import nn
from torch.nn import functional

import workbench as wb
from support.cli import report_of
from support.graphs import needs_tensorrt, noise, run
from workbench.exporting.workarounds.eager_attention import EagerAttention
from workbench.exporting.workarounds.translations import Translations

X = torch.from_numpy(noise(5, 6))
TIES = (2 * X).round()
SORTED = TIES.sort().values
BATCH = {"x": {0: "batch"}}


class Exotic(nn.Module):
    def forward(self, x):
        best = x.cummax(1).values
        middle = best.median(0).values
        return middle + torch.linalg.svdvals(x).sum() if self.hopeless else torch.hypot(best, middle)

    hopeless = False


class Branching(nn.Module):
    def forward(self, x):
        for _ in range(int(x.sum() > 0)):
            x = x.tanh()
        return x * int(torch.arange(x.shape[1]).max())


class Counting(nn.Module):
    def forward(self, x):
        return x.reshape(len(x), 2, 3).softmax(-1).reshape(len(x), -1)


def loaded(module, example=X):
    return wb.load(module, example=(example,))


def test_all_missing_ops_come_with_their_lines_and_are_translated():
    findings = wb.diagnose(loaded(Exotic())).findings
    assert [item.source.text.split("(")[0].split()[-1] for item in findings[:2]] == ["x.cummax", "best.median"]
    assert (len(findings), "hypot" in findings[2].message) == (3, True)
    result = wb.repair(loaded(Exotic()))
    assert (result.recipe.export, result.remaining) == ({"workarounds": ["translations"]}, ())
    assert result.graph.nodes[0].source.file == __file__


def test_what_cant_be_fixed_remains():
    (module := Exotic()).hopeless = True
    result = wb.repair(loaded(module))
    assert (result.graph, result.applied) == (None, ())
    assert [bool(item.remedy) for item in result.remaining] == [True, True, False]
    assert "not tried" in result.skipped[0]


def test_a_value_from_the_data_needs_consent_and_one_from_shapes_doesnt():
    model = loaded(Branching(), X.abs())
    findings = wb.diagnose(model).findings
    assert [item.source.text[:10] for item in findings] == ["for _ in r", "return x *"]
    assert wb.repair(model).remaining[0].narrows
    result = wb.repair(model, allow_narrowing=True)
    assert (result.applied[0].narrows, result.applied[0].comparison.verdict) == (True, "match")
    assert "only for inputs" in result.graph.findings[0].message


def test_a_batch_that_the_exporters_bake_in_is_freed():
    result = wb.repair(loaded(Counting()), dynamic=BATCH)
    assert (result.remaining, any(fix.narrows for fix in result.applied)) == ((), False)
    torch.testing.assert_close(torch.from_numpy(*run(result.graph, x=noise(3, 6)).values()), Counting()(X[:3]))


def test_a_cache_that_is_turned_off_takes_its_outputs_along():
    import transformers

    class Wrapper(nn.Module):
        def __init__(self):
            super().__init__()
            self.inner = transformers.GPT2Model(transformers.GPT2Config(n_layer=1, n_embd=8, n_head=2, vocab_size=9))

        def forward(self, ids):
            return self.inner(ids)

    model = loaded(Wrapper(), torch.arange(6)[None])
    graph = wb.export(model, workarounds="no_cache, eager_attention")
    assert (len(model.outputs), [item.name for item in graph.outputs]) == (3, ["last_hidden_state"])
    assert model.module.inner.config.use_cache


class Calls(torch.overrides.TorchFunctionMode):
    """Notes the functions that reach torch, past the modes that are entered after it."""

    def __init__(self):
        super().__init__()
        self.names = set()

    def __torch_function__(self, func, types, args=(), kwargs=None):
        self.names.add(func.__name__.removeprefix("special_").removeprefix("linalg_"))
        return func(*args, **kwargs or {})


TRANSLATED = {
    *("cummax", "cummin", "cumprod", "median", "kthvalue", "sort", "argsort", "searchsorted", "cdist", "hypot"),
    *("copysign", "fmax", "fmin", "expm1", "lgamma", "digamma", "erfinv", "cartesian_prod", "inv", "inverse", "solve"),
    *("adaptive_max_pool2d", "adaptive_avg_pool2d", "scaled_dot_product_attention"),
}


@pytest.mark.parametrize(
    "call",
    [
        lambda: TIES.cummax(1),
        lambda: torch.cummin(TIES, dim=0),
        lambda: X.cumprod(-1),
        lambda: (X.median(), X.median(0, True), X.kthvalue(2)),
        lambda: (X.sort(stable=True, descending=True), X.argsort(dim=0, stable=True)),
        lambda: (torch.searchsorted(SORTED[0], TIES), torch.searchsorted(SORTED, TIES, right=True)),
        lambda: (torch.cdist(X, X[:2]), torch.cdist(X, X, p=1)),
        lambda: (X.hypot(TIES), X.copysign(TIES), X.log().fmax(TIES), X.log().fmin(TIES), (X / 50).expm1()),
        lambda: ((3 * X).lgamma(), torch.special.digamma(3 * X), X.tanh().erfinv(), TIES.sign().erfinv()),
        lambda: torch.cartesian_prod(X[0], X[1]),
        lambda: (torch.linalg.inv(torch.stack([X[:, :5], X[:, 1:]])), torch.linalg.solve(X[:, :5], X[0, :5])),
        lambda: torch.eye(3).flip(0).inverse(),
        lambda: (functional.adaptive_max_pool2d(X[None], (3, 4)), functional.adaptive_avg_pool2d(X[None], (None, 4))),
        lambda: functional.scaled_dot_product_attention(X[None], X[None], X[None], TIES[:, :5] > 1),
        lambda: functional.scaled_dot_product_attention(X[None], X[None, :3], X[None, :3], is_causal=True, scale=0.3),
    ],
)
def test_a_translation_computes_what_torch_does(call):
    with Calls() as plain:
        expected = call()
    with Calls() as translated, Translations(), EagerAttention():
        actual = call()
    assert plain.names & TRANSLATED
    assert not translated.names & TRANSLATED
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=1e-4, equal_nan=True, check_stride=False)


@needs_tensorrt
@pytest.mark.early
@pytest.mark.parametrize(("demo", "fix"), [("multiview", "Freeze"), ("inpaint", "Write DFT")])
def test_convert_takes_a_demo_to_an_engine_and_its_recipe_replays(demo, fix):
    def cli(command):
        report = report_of(command)
        return report["status"], report

    status, facts = cli(f"doctor demo:{demo}")
    assert (status, [item["source"].split(":")[0] for item in facts["findings"]]) == (1, [f"{demo}.py"])
    status, facts = cli(f"convert demo:{demo} --dynamic auto -o out")
    assert (status, facts["verdict"], bool(facts["engine"])) == (0, "match", True)
    assert [(item["title"].startswith(fix), item["narrows"]) for item in facts["applied"]] == [(True, False)]
    assert cli(f"replay out/recipe.json demo:{demo} -o again.onnx")[0] == 0


def test_a_checkpoint_without_the_head_that_its_config_names_loads_as_the_body():
    import transformers

    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}
    (body := transformers.BertModel(transformers.BertConfig(vocab_size=9, **sizes))).save_pretrained("embedder")
    body.config.architectures = ["BertForMaskedLM"]
    body.config.save_pretrained("embedder")
    model = wb.load("embedder")
    assert (model.outputs[0].name, "as BertModel" in model.findings[-1].message) == ("last_hidden_state", True)


def test_missing_weights_of_a_part_whose_result_is_thrown_away_are_only_reported():
    class Wasteful(nn.Module):
        def __init__(self):
            super().__init__()
            self.body, self.pooler = nn.Linear(6, 6), nn.Linear(6, 6)

        def forward(self, x):
            self.pooler(x := self.body(x))
            return x

    weights = {name: value for name, value in Wasteful().state_dict().items() if "body" in name}
    assert "no result depends" in wb.load(Wasteful(), example=(X,), weights=weights).findings[-1].message


class Rescaling(nn.Module):
    def forward(self, x):
        return x / 255 if x.numpy().max() > 100 else x * 2


@pytest.mark.parametrize("options", [{}, {"exporter": "legacy"}])
def test_the_legacy_exporter_freezes_no_branch_without_consent(options):
    result = wb.repair(loaded(Rescaling()), **options)
    assert (result.graph, result.remaining[0].narrows) == (None, True)
    assert "x.numpy()" in result.remaining[0].source.text
    assert wb.repair(loaded(Rescaling()), allow_narrowing=True, **options).applied[-1].narrows


def test_a_model_with_torch_cond_is_traced_and_diagnosed():
    class Choosing(nn.Module):
        def forward(self, x):
            return torch.cond(x.sum() > 0, torch.sin, lambda y: torch.cummax(y, 1)[0], (x,))

    assert wb.trace(loaded(Choosing())).calls
    assert "cummax" in wb.diagnose(loaded(Choosing())).findings[0].message


def test_a_batch_size_in_the_models_own_code_is_freed():
    class Flattening(nn.Module):
        def forward(self, x):
            return x.view(1, 6).softmax(-1)

    result = wb.repair(loaded(Flattening(), X[:1]), dynamic=BATCH)
    assert (result.remaining, run(result.graph, x=noise(3, 6))["output"].shape) == ((), (3, 6))
