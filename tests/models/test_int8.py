"""`add --precision int8`, on trained models and real photos."""

import shutil

import numpy as np
import onnx
import pytest
from click.testing import CliRunner
from onnx import numpy_helper
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from detectd import Client
from detectd_models import int8, sources
from detectd_models.commands import add
from detectd_models.importers import ImportOptions
from detectd_models.photos import read_photo
from detectd_models.repository import Repository
from detectd_runtime import geometry, precision, quantisation
from detectd_runtime.cpu_runner import CpuRunner
from detectd_runtime.interpreter import Interpreter
from detectd_runtime.probe import probe
from tests import serving
from tests.models.running import feeds, read

FACES = "models/ultraface/version-RFB-320.onnx"


def link_photos(shared, folder, count):
    folder.mkdir()
    for path in sorted((shared / "coco/images").iterdir())[:count]:
        (folder / path.name).symlink_to(path)
    return folder


def run_add(home, source, *options):
    arguments = [source, *options, "--name", "m", "--repository", home / "models"]
    return CliRunner().invoke(add, list(map(str, arguments)), catch_exceptions=False)


def calibrate(home, source):
    return run_add(home, source, "--precision", "int8", "--calibration", home / "photos")


@pytest.fixture
def no_search(monkeypatch):
    """The search for sensitive layers takes most of the time."""
    monkeypatch.setattr(int8.sensitivity, "TOLERATED_DRIFT", 1)


def test_a_model_is_calibrated_once_and_reported_on(shared, tmp_path, caplog, no_search):
    photos = link_photos(shared, tmp_path / "photos", 20)
    (photos / "cut.JPG").write_bytes(next(photos.iterdir()).read_bytes()[:5000])
    (photos / "labels.txt").write_text("0 0.5 0.5 0.1 0.1")
    (photos / "._hidden.jpg").write_text("")
    assert calibrate(tmp_path, shared / FACES).exit_code == 0
    skipped, agreement, layers = caplog.messages
    assert "cut.JPG cannot be read" in skipped
    assert "remain in INT8, on 5 photos that it was not calibrated on" in agreement
    assert layers.startswith("Calibrated on 15 photos. 49 of the 52 convolutions are INT8")

    entry = Repository(tmp_path / "models").get("m")
    stored, exact = (
        onnx.load(entry.folder / "graph.onnx"),
        sources.load(str(shared / FACES), ImportOptions()),
    )
    assert entry.manifest.precision == "int8"
    assert stored != exact.model == quantisation.remove(stored)[0]
    (found,) = CpuRunner(entry.folder, entry.manifest).submit(probe(entry.manifest)).result()
    assert np.frombuffer(found, np.int32, 2).tolist() == [0, 20]  # Its status and count.

    assert "version 1" in calibrate(tmp_path, shared / FACES).output
    shutil.copy(shared / "formats/hopper.png", photos)
    assert "version 2" in calibrate(tmp_path, shared / FACES).output


def test_what_cannot_be_calibrated_is_refused(shared, tmp_path):
    def refusal(result):
        assert (result.exit_code, Repository(tmp_path / "models").models()) == (1, [])
        return result.output

    source, photos = shared / FACES, link_photos(shared, tmp_path / "photos", 19)
    (photos / "text.png").write_text("not a photo")
    assert "needs --calibration" in refusal(run_add(tmp_path, source, "--precision", "int8"))
    assert "is for --precision int8" in refusal(run_add(tmp_path, source, "--calibration", photos))
    assert f"at least 20 images, and {photos} has 19" in refusal(calibrate(tmp_path, source))
    for path in list(photos.iterdir()):
        path.unlink()
        Image.new("RGB", (64, 48)).save(path)
    assert "finds nothing that scores 0.5" in refusal(calibrate(tmp_path, source))


def test_a_model_that_loses_its_detections_is_refused(shared, tmp_path, no_search, monkeypatch):
    """With every layer in INT8, YOLOX-Nano finds next to nothing."""
    monkeypatch.setattr(int8.sensitivity, "STEM", 0)
    link_photos(shared, tmp_path / "photos", 20)
    result = calibrate(tmp_path, shared / "models/yolox-nano")
    assert "was not added: only" in result.output
    assert "80% must" in result.output
    assert (result.exit_code, Repository(tmp_path / "models").models()) == (1, [])


def test_photos_are_read_upright(shared):
    first, turned = (read_photo(shared / f"formats/Landscape_{n}.jpg") for n in (1, 6))
    assert np.abs(first.astype(int) - turned).mean() < 5


@pytest.fixture(scope="module")
def yolov8n(shared):
    """Each map has a range of its own, so that a scale which is shared was made so."""
    model = sources.load(str(shared / "models/yolov8n"), ImportOptions()).model
    names = [name for group in quantisation.groups(model.graph) for name in group]
    return quantisation.insert(model, {name: 1.0 + index for index, name in enumerate(names)})


def test_nodes_are_in_the_form_and_places_that_tensorrt_fuses(yolov8n):
    onnx.checker.check_model(yolov8n, full_check=True)
    graph = yolov8n.graph
    stored = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    pairs = {
        kind: [n for n in graph.node if n.op_type == kind]
        for kind in ("QuantizeLinear", "DequantizeLinear")
    }
    scale_out = {node.input[0]: stored[node.input[1]] for node in pairs["QuantizeLinear"]}
    scale_in = {node.output[0]: stored[node.input[1]] for node in pairs["DequantizeLinear"]}
    zeros = [stored[node.input[2]] for nodes in pairs.values() for node in nodes]
    assert all(zero.dtype == np.int8 and not zero.any() for zero in zeros)

    first, *convolutions, distribution = (node for node in graph.node if node.op_type == "Conv")
    assert not scale_in.keys() & {*first.input, *distribution.input}
    for node in convolutions:
        assert scale_in[node.input[0]].shape == ()
        assert scale_in[node.input[1]].shape == stored[node.input[2]].shape
        assert stored[node.input[2]].dtype == np.float32
        assert node.output[0] not in scale_out

    kinds = []
    for node in graph.node:
        if node.op_type not in ("Conv", *pairs) and scale_in.keys() & set(node.input):
            kinds.append(node.op_type)
            if node.op_type == "Add":
                assert [name in scale_in for name in node.input] == [True, False]
            else:
                read_maps = node.input if node.op_type == "Concat" else node.input[:1]
                scales = [scale_in[n] for n in read_maps] + [scale_out[n] for n in node.output]
                assert len(set(map(float, scales))) == 1
        if node.op_type != "QuantizeLinear":
            assert not scale_out.keys() & set(node.input)
    counts = {kind: kinds.count(kind) for kind in kinds}
    assert counts == {"Add": 6, "Concat": 13, "MaxPool": 3, "Resize": 2, "Split": 8}


def test_what_is_not_int8_is_fp16_and_no_cast_comes_between(yolov8n):
    plain, ranges = quantisation.remove(yolov8n)
    assert quantisation.insert(plain, ranges) == yolov8n
    casts = [
        [node.output[0] for node in precision.to_fp16(model).graph.node if node.op_type == "Cast"]
        for model in (plain, yolov8n)
    ]
    assert casts[0] == casts[1]


def in_process(model, manifest, paths):
    """Yield each photo's boxes, scores and classes. ONNX Runtime rounds at each Q/DQ node."""
    interpreter = Interpreter(model)
    for image in map(read, paths):
        inputs = feeds(manifest, [image], 0.001, 0.65)
        found = interpreter.run(inputs)
        boxes, scores, classes = (
            found[name][0, : found["count"][0, 0]] for name in ("boxes", "scores", "classes")
        )
        frames = (0, 0, *image.shape[1::-1]), inputs["placement"][0].tolist()
        yield geometry.to_image(boxes, *(geometry.Rect(*each) for each in frames)), scores, classes


def average_precision(shared, paths, found):
    truth = COCO(shared / "coco/instances.json")
    categories = sorted(truth.getCatIds())
    results = [
        [int(path.stem), *box[:2], *(box[2:] - box[:2]), score, categories[label]]
        for path, columns in zip(paths, found, strict=True)
        for box, score, label in zip(*columns, strict=True)
    ]
    evaluation = COCOeval(truth, truth.loadRes(np.array(results)), "bbox")
    evaluation.params.imgIds = [int(path.stem) for path in paths]
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    return 100 * evaluation.stats[0]


@pytest.mark.slow
@pytest.mark.timeout(1800)
@pytest.mark.parametrize("name", ["yolox-nano", "yolov8n"])
def test_ap_on_other_photos_is_within_one_of_fp32(shared, tmp_path, name):
    """With DETECTD_DEVICE=gpu, this tests the engine. YOLOX-Nano needs its sensitive layers."""
    link_photos(shared, tmp_path / "photos", 100)
    assert calibrate(tmp_path, shared / "models" / name).exit_code == 0
    entry, others = (
        Repository(tmp_path / "models").get("m"),
        sorted((shared / "coco/images").iterdir())[100:],
    )
    model = onnx.load(entry.folder / "graph.onnx")
    exact, rounded = (
        average_precision(shared, others, in_process(each, entry.manifest, others))
        for each in (quantisation.remove(model)[0], model)
    )
    options = {"confidence": 0.001, "iou": 0.65, "multi_label": True, "max_detections": 100}
    with serving.serve(repository=tmp_path / "models") as server, Client(server.url) as client:
        results = [client.detect(path, **options) for path in others]
        (described,) = client.models()
    served = average_precision(shared, others, ((r.boxes, r.scores, r.class_ids) for r in results))
    print(name, f"FP32 {exact:.2f}, INT8 {rounded:.2f}, served {served:.2f}")
    assert described.precision == ("int8" if described.device == "gpu" else "fp32")
    assert exact - 1 < rounded != exact
    assert exact - 1 < served
