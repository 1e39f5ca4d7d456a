"""The examples that a model may run on, the likeliest first.

A signature marks nearly every input as optional, and a config doesn't give the order of axes. So the first guess has
only the main input, and later ones have other forms of it and more inputs.
"""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterator, Sequence

import torch

from workbench.logs import ignoring
from workbench.models.sources.transformers_usage import pictures, signals, text
from workbench.models.sources.transformers_usage.processors import processed_inputs
from workbench.models.sources.transformers_usage.subject import Input, Inputs, Maker, Subject

_MOST_FORMS = 12  # for each set of inputs, since each guess costs a run of the model
# The inputs that each bring another kind of data.
MEDIA = ("input_ids", "pixel_values", "pixel_values_videos", "flattened_patches", "input_features", "input_values")
# Inputs that replace others, or that are for another kind of call. They are made only for a method that asks for them.
_ALTERNATIVES = {"inputs", "inputs_embeds", "hidden_states", "query_embeds", "latents"}
# Without these a model draws random numbers, skips its decoder, or ignores features that its config has.
_ALWAYS = {"noise", "noise_sequence", "future_time_features", "future_values"}
_ALWAYS |= {"static_categorical_features", "static_real_features"}


def _hidden_states(subject: Subject, made: Inputs) -> Iterator[Input]:
    yield from pictures.patches(subject, made)
    yield from signals.codec_states(subject, made)


# In the order in which they are made: each comes after those that it depends on.
_MAKERS: dict[str, Maker] = {
    "hidden_states": _hidden_states,
    **text.MAKERS,
    **pictures.MAKERS,
    **signals.MAKERS,
    "attention_mask": signals.attention_masks,
}


def guesses(subject: Subject) -> Iterator[Inputs]:
    """Yield examples. There is at least one, which may lack inputs that can't be made."""
    main = _main_inputs(subject)
    with_companions = main | (_MAKERS.keys() - _ALTERNATIVES - set(MEDIA))
    with_all_media = with_companions | set(MEDIA)
    first = next(_forms(subject, main))
    yield from _forms(subject, main)
    for processed in processed_inputs(subject):
        yield {**first, **processed}
    two_media = [main | {"input_ids", "attention_mask", name} for name in MEDIA]
    for names in (with_companions, *two_media, with_all_media):
        yield from _forms(subject, names)
    with ignoring(Exception, outcome="The model has no dummy inputs."):
        dummies = {name: tensor for name, tensor in subject.module.dummy_inputs.items() if name in subject.parameters}
        yield {name: Input(tensor) for name, tensor in dummies.items() if isinstance(tensor, torch.Tensor)}


def _main_inputs(subject: Subject) -> set[str]:
    module, config = subject.module, subject.config
    declared = module.main_input_name
    names = {declared} if isinstance(declared, str) else set(declared)
    if hasattr(config, "vision_config") and hasattr(config, "text_config") and not module.can_generate():
        names = {"input_ids", "pixel_values"}  # two towers, as in CLIP
    names = (names | set(subject.required)) & set(subject.parameters)
    if "input_ids" in names:
        names |= {"attention_mask", "token_type_ids"}
    if names and getattr(config, "is_encoder_decoder", False):
        names |= {"decoder_input_ids", "decoder_input_values"}
    return names | _ALWAYS


def _forms(subject: Subject, names: Collection[str]) -> Iterator[Inputs]:
    """Yield the combinations of the forms of some inputs, each in the order of the signature."""
    wanted = [name for name in _MAKERS if name in names and name in subject.parameters]
    for made in itertools.islice(_completed(subject, {}, wanted), _MOST_FORMS):
        yield {name: made[name] for name in subject.parameters if name in made}


def _completed(subject: Subject, made: Inputs, wanted: Sequence[str]) -> Iterator[Inputs]:
    if not wanted:
        yield made
        return
    name, *rest = wanted
    forms: list[Input] = []
    # A config may lack a setting, or hold it in a form that the maker doesn't know.
    with ignoring(Exception, outcome=f"No further form of {name} can be made from the config."):
        forms.extend(_MAKERS[name](subject, made))
    if not forms:
        yield from _completed(subject, made, rest)
    for form in forms:
        yield from _completed(subject, {**made, name: form}, rest)
