import json
import os
import shutil
from pathlib import Path

import pytest

import workbench as wb
from support.graphs import needs_tensorrt, noise, open_text
from workbench.engines.records import Builder, Record
from workbench.engines.trtexec import command_for
from workbench.engines.worker.hardware import Hardware
from workbench.graphs.graph import GraphMetadata, ir_of
from workbench.inputs.batches import Batch
from workbench.options.build import BuildSettings

LAYER = "(float[N,64] x) => (float[N,64] y) { y = MatMul(x, w) }"


@needs_tensorrt
def test_only_a_change_rebuilds():
    graph = open_text(LAYER, w=noise(64, 64))
    source, record = graph.save("a.onnx", external_data=True), Path("a.engine.json")

    def is_reused(**options):
        return wb.build(source, "a.engine", **options).reused

    first = wb.build(graph, "a.engine")
    again = wb.build(source, "a.engine", timeout=100)
    assert (first.reused, again.reused, again.findings) == (False, True, first.findings)
    assert wb.Engine.open("a.engine") == first
    assert not is_reused(rebuild=True)

    weights = Path("a.onnx.data")
    times = weights.stat().st_atime_ns, weights.stat().st_mtime_ns
    weights.write_bytes(weights.read_bytes()[:-1] + b"\1")
    os.utime(weights, ns=times)
    assert [is_reused(), is_reused(), is_reused(tf32=False), is_reused()] == [False, True, False, False]

    record.write_text(record.read_text().replace(f'"{first.builder.split()[1]}"', '"0.1"'))
    assert not is_reused()
    first.path.write_bytes(first.path.read_bytes()[:-8])
    with pytest.raises(wb.LoadError, match="not the file"):
        wb.Engine.open("a.engine")
    assert not is_reused()
    record.write_text("[")
    assert [is_reused(), is_reused()] == [False, True]


@pytest.mark.parametrize(("version", "layers"), [(1, 0), (2, 1)])
def test_each_version_of_a_record_opens_and_a_later_one_says_so(version, layers):
    record = Path(shutil.copy(Path(__file__).parents[1] / f"samples/record-{version}.json", "a.engine.json"))
    data, opened = json.loads(record.read_text()), Record.read(Path("a.engine"))
    assert opened.model_dump(mode="json", exclude_unset=True) == data
    assert (str(opened.inputs[0]), opened.shapes[0]["x"][2]) == ("x: float32 [N, 64]", (8, 64))
    assert (len(opened.layers), opened.built_for) == (layers, Hardware((86,)))
    record.write_text(json.dumps(data | {"version": 3}))
    with pytest.raises(wb.LoadError, match="newer"):
        Record.read(Path("a.engine"))


@needs_tensorrt
def test_an_engine_with_a_record_of_version_1_stays_unless_it_is_for_another_gpu(chain, stand_ins):
    wb.build(chain, "a.engine")
    record, sample = Path("a.engine.json"), Path(__file__).parents[1] / "samples/record-1.json"
    old = {key: json.loads(record.read_text())[key] for key in json.loads(sample.read_text())} | {"version": 1}
    record.write_text(json.dumps(old))
    engine = wb.build(chain, "a.engine")
    assert (engine.reused, engine.layers, engine.weight_memory) == (True, (), None)
    stand_ins.gpu("A100", 80)  # a stub driver
    old["builder"]["gpu"] = {"name": "A100", "capability": 80}
    record.write_text(json.dumps(old))
    assert not wb.build(chain, "a.engine").reused


@pytest.mark.parametrize(("version", "capability", "flags"), [("10.16.1", 86, 2), ("11.4.0", 90, 1), ("11.4.0", 75, 0)])
def test_the_trtexec_command_follows_the_version_and_the_gpu(version, capability, flags):
    data = json.loads((Path(__file__).parents[1] / "samples/record-1.json").read_text())
    builder = Builder(module="tensorrt", version=version, gpu={"name": "", "capability": capability})
    command = command_for(Record.model_validate(data | {"builder": builder}), "a.onnx", "a.engine", BuildSettings())
    assert command.startswith("trtexec --onnx=a.onnx --saveEngine=a.engine")
    assert sum(flag in command for flag in ("--stronglyTyped", "Level=ampere+")) == flags


def test_an_engine_is_up_to_date_only_for_the_profile_that_would_be_proposed_now():
    def engine_for(size):
        graph = open_text("(float[1,length] x) => (float[1,length] y) { y = Relu(x) }")
        metadata = GraphMetadata(batches=(Batch("the example", {"x": noise(1, size)}),))
        return wb.build(wb.Graph(ir_of(graph), graph.name, metadata=metadata), "a.engine")

    engines = [engine_for(size) for size in (8, 8, 512)]
    assert [(engine.reused, engine.shapes[0]["x"][1]) for engine in engines] == [
        (False, (1, 8)),
        (True, (1, 8)),
        (False, (1, 512)),
    ]
