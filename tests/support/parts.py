"""Tiny models that are several graphs and a loop."""

import torch
from torch import nn

SIZES = {"vocab_size": 60, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}


def language_model(kind="llama", **options):
    import transformers

    torch.manual_seed(0)
    layers = {"hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 1, "num_attention_heads": 2}
    more = {"num_key_value_heads": 1, "max_position_embeddings": 64, "initializer_range": 0.5}
    config = transformers.AutoConfig.for_model(kind, **SIZES | layers | more | options)
    return transformers.AutoModelForCausalLM.from_config(config).eval()


def encoder_decoder(kind, **options):
    import transformers

    torch.manual_seed(0)
    sides = {"layers": 1, "attention_heads": 2, "ffn_dim": 24}
    layers = {f"{side}_{name}": size for side in ("encoder", "decoder") for name, size in sides.items()}
    settings = SIZES | layers | {"d_model": 16, "init_std": 0.5, "decoder_start_token_id": 3} | options
    auto = transformers.AutoModelForSpeechSeq2Seq if kind == "whisper" else transformers.AutoModelForSeq2SeqLM
    return auto.from_config(transformers.AutoConfig.for_model(kind, **settings)).eval()


def stable_diffusion():
    import diffusers
    import transformers

    torch.manual_seed(0)
    text = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    small = {"block_out_channels": (8,), "norm_num_groups": 2, "layers_per_block": 1, "sample_size": 8}
    blocks = {"down_block_types": ["DownBlock2D"], "up_block_types": ["UpBlock2D"], "attention_head_dim": 2}
    letters = [
        "<|startoftext|>",
        "<|endoftext|>",
        *(c + end for c in "abcdefghijklmnopqrstuvwxyz" for end in ("", "</w>")),
    ]
    return diffusers.StableDiffusionPipeline(
        vae=diffusers.AutoencoderKL(**small),
        text_encoder=transformers.CLIPTextModel(transformers.CLIPTextConfig(**SIZES, **text)),
        tokenizer=transformers.CLIPTokenizer({word: n for n, word in enumerate(letters)}, [], model_max_length=12),
        unet=diffusers.UNet2DConditionModel(cross_attention_dim=16, **small, **blocks),
        scheduler=diffusers.DDIMScheduler(clip_sample=False, steps_offset=1),
        safety_checker=None,
        feature_extractor=None,
        requires_safety_checker=False,
    )


class Cell(nn.Module):
    def __init__(self):
        super().__init__()
        self.mix = nn.Linear(8, 8)

    def forward(self, history, rate):
        return {"next": torch.tanh(self.mix(history.mean(1, keepdim=True))) * rate, "length": 1}


class Forecaster(nn.Module):
    """Its loop gives the cell a longer history and another number each time."""

    def __init__(self):
        super().__init__()
        self.embed, self.cell = nn.Linear(3, 8), Cell()

    def forward(self, x):
        history = self.embed(x)
        for step in range(4):
            history = torch.cat([history, self.cell(history, 1 + step / 4)["next"]], 1)
        return history
