"""Language models and encoder-decoders, held to transformers' own generate."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import workbench as wb
from support.cli import report_of
from support.graphs import needs_tensorrt, noise
from support.parts import encoder_decoder, language_model
from workbench.loading.pipeline_file import PipelineFile
from workbench.pipelines.fingerprints import fingerprint
from workbench.pipelines.generating.reference import Reference
from workbench.pipelines.generating.task import _Follower

IDS = np.random.default_rng(5).integers(3, 60, (3, 9))
MASK = (np.arange(9) < np.array([[9], [4], [6]])).astype(np.int64)
shared = pytest.mark.xdist_group("language model")


def expected(module, inputs, tokens):
    tensors = {name: torch.tensor(array.copy()) for name, array in inputs.items()}
    return module.generate(**tensors, max_new_tokens=tokens, do_sample=False, num_beams=1).numpy()


@pytest.fixture(scope="module")
def converted(tmp_path_factory):
    module = language_model("mistral", sliding_window=6, num_hidden_layers=2)
    module.generation_config.update(repetition_penalty=1.5, pad_token_id=2)
    return module, wb.convert_parts(module, tmp_path_factory.mktemp("parts"), max_context=40)


@pytest.fixture
def folder(converted):
    return Path(shutil.copytree(converted[1].folder, "out"))


@shared
def test_a_padded_batch_gets_transformers_tokens_past_a_sliding_window(converted):
    module, pipeline = converted
    inputs = {"input_ids": IDS, "attention_mask": MASK[:, ::-1]}
    with wb.Pipeline.open(pipeline.folder, engines=False) as opened:
        np.testing.assert_array_equal(opened.generate(inputs, max_new_tokens=30), expected(module, inputs, 30))
        assert (opened.verdict, opened.runtime.startswith("ONNX Runtime")) == ("match", True)


@shared
@needs_tensorrt
def test_every_way_to_an_engine_has_room_from_an_empty_cache_to_the_longest_context(converted, folder):
    (profile,) = converted[1].part("decoder").engine.shapes
    assert [[shape[-2] for shape in profile["past_key_values.0.key"]][end] for end in (0, 2)] == [0, 39]
    assert [shape[1] for shape in profile["attention_mask"]][::2] == [1, 79]
    (folder / "decoder.engine").unlink()
    assert report_of("build out -o out")["status"] == 0
    assert wb.Pipeline.open(folder).parts[0].engine.shapes == (profile,)
    assert report_of("bundle out -o kit")["status"] == 0
    assert json.loads(Path("kit/decoder/kit.json").read_text())["shapes"][0]["input_ids"][2] == [8, 40]


@shared
def test_a_mismatch_names_the_part_the_step_and_the_layer(converted, folder):
    graph = wb.load(folder / "decoder.onnx")
    (node,) = (node for node in graph.find("module:*0.mlp.down_proj") if node.op_type == "MatMul")
    graph.apply(wb.edits.ScaleWeight(node.inputs[1], 1.5)).save(folder / "decoder.onnx")
    assert wb.Pipeline.open(folder).verdict == "inconclusive"
    again = wb.convert_parts(converted[0], folder, max_context=40)
    assert (again.verdict, again.parts[0].status) == ("mismatch", "edited")
    assert "the part decoder, at step 1" in again.reason
    assert again.findings[0].module.endswith("down_proj")


@shared
def test_other_prompts_leave_a_part_up_to_date_and_another_config_does_not(folder):
    module = language_model("mistral", sliding_window=6, num_hidden_layers=2)
    options = {"inputs": {"input_ids": IDS, "attention_mask": MASK}, "max_context": 40}
    (part,) = wb.convert_parts(module, folder, **options).parts
    assert part.status == "up to date"
    plan = part._plan
    before = fingerprint(plan, None, with_values=False)
    module.config.sliding_window = 300
    assert fingerprint(plan, None, with_values=False) != before


@shared
def test_generating_needs_no_pytorch(folder):
    script = "import sys, workbench as wb; wb.Pipeline.open('out').generate({'input_ids': [[5]]}); print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert {"torch", "transformers"}.isdisjoint(modules)


@shared
@needs_tensorrt
@pytest.mark.parametrize(("capability", "runtime"), [(86, "TensorRT"), (75, "is not for the Stub GPU")])
def test_engines_are_chosen_where_a_stub_gpu_fits_them(folder, stand_ins, capability, runtime):
    stand_ins.gpu(capability=capability)
    assert runtime in wb.Pipeline.open(folder).runtime.partition(" (the engines" if capability == 86 else "\n")[0]


@shared
@pytest.mark.parametrize(
    ("inputs", "tokens", "message"),
    [
        ("some text", 3, "a dict of arrays"),
        ({"ids": IDS}, 3, "no input 'ids'"),
        ({}, 3, "lacks input_ids"),
        ({"input_ids": IDS[0]}, 3, "doesn't fit"),
        ({"input_ids": [[1, 2], [3]]}, 3, "pad them"),
        ({"input_ids": IDS, "attention_mask": MASK[:2]}, 3, "don't fit together"),
        ({"input_ids": IDS}, 32, "longest context of 40"),
        ({"input_ids": IDS}, 0, "from 1 up"),
    ],
)
def test_bad_prompts_are_explained(converted, inputs, tokens, message):
    with pytest.raises(wb.InputError, match=message):
        converted[1].generate(inputs, tokens)


@pytest.mark.early
def test_an_encoder_decoder_follows_its_generation_config():
    module = encoder_decoder("bart", max_position_embeddings=40)
    rules = {"forced_bos_token_id": 1, "no_repeat_ngram_size": 2, "min_length": 6, "repetition_penalty": 1.3}
    module.generation_config.update(**rules, bad_words_ids=[[7], [9, 9]], num_beams=2)
    pipeline, inputs = wb.convert_parts(module, "out"), {"input_ids": IDS, "attention_mask": MASK}
    assert ([part.name for part in pipeline.parts], pipeline.verdict) == (["encoder", "decoder"], "match")
    assert "num_beams" in str(pipeline)
    np.testing.assert_array_equal(pipeline.generate(inputs, 20), expected(module, inputs, 20))


@pytest.mark.early
def test_whisper_detects_its_language_and_returns_only_the_text():
    module = encoder_decoder("whisper", num_mel_bins=4, max_source_positions=10, max_target_positions=32)
    languages = {"lang_to_id": {"<|en|>": 50, "<|de|>": 51, "<|fr|>": 52}, "task_to_id": {"transcribe": 53}}
    vars(module.generation_config).update(languages, no_timestamps_token_id=59, is_multilingual=True)
    module.generation_config.update(begin_suppress_tokens=[2], suppress_tokens=[7], _from_model_config=False)
    pipeline, inputs = wb.convert_parts(module, "out"), {"input_features": 3 * noise(4, 4, 20)}
    assert (pipeline.verdict, PipelineFile.read(pipeline.folder).generation.languages) == ("match", (50, 51, 52))
    np.testing.assert_array_equal(pipeline.generate(inputs, 12), expected(module, inputs, 12))


@pytest.mark.parametrize(
    ("actual", "ties", "fault"),
    [([5, 5.0001, 0, -5], 1, ""), ([5, 4.9, 5.1, -5], 0, "no near tie"), ([5, 4, 0, -5], 0, "more than rounding")],
)
def test_a_near_tie_is_told_from_a_fault(actual, ties, fault):
    batch = type("Batch", (), {"label": "a prompt"})
    follower = _Follower(Reference(batch, 1, None, [np.float32([[5.0001, 5, 0, -5]])], None), 2e-4)
    assert follower.choose(0, np.float32([actual]), [True]) == [0]
    assert (len(follower.ties), bool(follower.fault), fault in follower.fault) == (ties, bool(fault), True)


def test_version_1_opens_whole():
    sample = Path(__file__).parents[1] / "samples/pipeline-1.json"
    shutil.copy(sample, "pipeline.json")
    assert PipelineFile.read(Path()).model_dump(mode="json") == json.loads(sample.read_text())
    Path("pipeline.json").write_text(sample.read_text().replace('"name": "decoder"', '"name": "../decoder"'))
    with pytest.raises(wb.LoadError, match="damaged"):
        wb.Pipeline.open(".")
