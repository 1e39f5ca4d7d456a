import numpy as np
import pytest
import torch

import workbench as wb
from support.models import same_weights

DEMOS = ["classifier", "inpaint", "multiview", "vae", "overflow"]


@pytest.mark.parametrize("name", DEMOS)
def test_the_outputs_respond_to_every_layer(name):
    model, damaged = wb.load(f"demo:{name}"), wb.load(f"demo:{name}")
    assert same_weights(model.module, damaged.module)
    for path, weight in damaged.module.named_parameters():
        if weight.ndim > 1 and not path.startswith("encoder"):  # the VAE is entered at decode
            saved = weight.detach().clone()
            weight.data.zero_()
            assert max(item.relative_l2 for item in wb.compare(model, damaged).outputs) > 0.01, path
            weight.data.copy_(saved)


def test_overflow_breaks_in_real_half_precision():
    model = wb.load("demo:overflow")
    x = torch.from_numpy(model.example["features"])
    with torch.no_grad():
        full, half = model.module(x)["scores"], model.module.half()(x.half())["scores"]
    assert np.linalg.norm(full - half) > 0.3 * np.linalg.norm(full)
