"""The examples that are made for transformers' families, and what is said where none can be made."""

import re

import pytest
import torch
import transformers

import workbench as wb
from support.models import module_of, names

TINY = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}
TEXT = {**TINY, "vocab_size": 50}
PICTURES = {**TINY, "image_size": 16, "patch_size": 8}
HALVES = {f"{half}_{name}": 2 for half in ("encoder", "decoder") for name in ("layers", "attention_heads", "ffn_dim")}


def tiny(kind, **settings):
    return transformers.AutoModel.from_config(transformers.AutoConfig.for_model(kind, **settings))


@pytest.mark.parametrize(
    ("kind", "settings", "expected"),
    [
        ("videomae", {**PICTURES, "num_frames": 4}, {"pixel_values": (1, 4, 3, 16, 16)}),
        ("vit_mae", PICTURES, {"pixel_values": (1, 3, 16, 16), "noise": (1, 4)}),
        ("vilt", TEXT | PICTURES, {"input_ids": (1, 16), "pixel_values": (1, 3, 384, 384)}),  # by its processor
        ("siglip2_vision_model", {**TINY, "patch_size": 2}, {"pixel_values": (1, 144, 12), "spatial_shapes": (1, 2)}),
        ("lxmert", {**TEXT, "visual_feat_dim": 6}, {"visual_feats": (1, 16, 6), "visual_pos": (1, 16, 4)}),
        (
            "speech_to_text",
            {**HALVES, "d_model": 8, "conv_channels": 8, "input_feat_per_channel": 10},
            {"input_features": (1, 100, 10), "decoder_input_ids": (1, 4)},
        ),
        ("patchtst", {"d_model": 8, "context_length": 12, "num_input_channels": 3}, {"past_values": (1, 12, 3)}),
        (
            "time_series_transformer",
            {**HALVES, "prediction_length": 5, "num_time_features": 2, "lags_sequence": [1, 3]},
            {"past_values": (1, 8), "past_time_features": (1, 8, 2), "future_time_features": (1, 5, 2)},
        ),
        (
            "decision_transformer",
            {"hidden_size": 8, "n_layer": 1, "state_dim": 3, "act_dim": 2},
            {"states": (1, 16, 3), "actions": (1, 16, 2), "timesteps": (1, 16)},
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_family_gets_the_inputs_that_it_needs(kind, settings, expected):
    model = wb.load(tiny(kind, **settings))
    assert expected.items() <= {item.name: item.shape for item in model.inputs}.items()
    assert "keeps-state" not in [finding.code for finding in model.findings]


def test_a_given_input_is_kept_and_the_others_are_added():
    picture = torch.rand(1, 3, 16, 16)
    model = wb.load(tiny("vilt", **TEXT | PICTURES), example={"pixel_values": picture})
    assert (model.example["pixel_values"] == picture.numpy()).all()
    assert "input_ids" in names(model.inputs)


def test_an_input_that_is_left_out_is_reported():
    model = wb.load(tiny("layoutlm", **TEXT))
    assert [finding.code for finding in model.findings] == ["inputs-left-out"]
    assert "bbox" in model.findings[0].message


def with_forward(forward):
    """Make a model that counts as one of transformers' own."""
    members = {"forward": forward, "__module__": "transformers.models.odd"}
    return type("Odd", (transformers.BertModel,), members)(transformers.BertConfig(**TEXT))


def line_in(error):
    return re.search(r"example='(.*?)'", str(error))[1]


def test_a_missing_input_is_named_in_a_line_that_works_once_it_is_filled_in():
    def forward(self, input_ids=None, charges=None):
        return self.embeddings(input_ids) * charges.unsqueeze(-1)

    module = with_forward(forward)
    with pytest.raises(wb.LoadError, match="which lacks charges") as caught:
        wb.load(module)
    assert line_in(caught.value) == "input_ids=1x16:int64; charges=SHAPE"
    model = wb.load(module, example=line_in(caught.value).replace("SHAPE", "1x16:float32"))
    assert names(model.inputs) == ["input_ids", "charges"]


def test_a_required_input_that_cannot_be_made_is_asked_for_with_its_documented_shape():
    def forward(self, input_ids, charges):
        """charges (`torch.FloatTensor` of shape `(batch_size, sequence_length)`): One for each atom."""

    with pytest.raises(wb.InputError, match=r"needs an example for charges") as caught:
        wb.export(wb.load(with_forward(forward)))
    assert line_in(caught.value) == "input_ids=1x16:int64; charges=SHAPE"
    assert "charges has the shape (batch_size, sequence_length)" in str(caught.value)


def test_a_module_of_ones_own_gets_a_line_with_all_its_inputs():
    with pytest.raises(wb.InputError) as caught:
        wb.export(wb.load(module_of(lambda self, image, mask: image * mask)))
    assert line_in(caught.value) == "image=SHAPE; mask=SHAPE"


def test_a_model_that_no_shapes_would_help_is_told_to_name_a_part():
    def forward(self, session):
        pass

    forward.__annotations__["session"] = transformers.BertConfig
    for function, cause in ((forward, "and no tensor"), (torch.nn.Module.forward, "no forward")):
        with pytest.raises(wb.InputError, match=f"(?s){cause}.*method=.*embeddings, encoder"):
            wb.export(wb.load(with_forward(function)))
