import json
import re
import struct
import zipfile

import numpy as np
import onnx
import onnx_models
import pytest
from conftest import FIXTURES, assert_close, convert, refusal, results, run, score
from PIL import Image

RUNNING_SUM = FIXTURES / "cases/running-sum/model.cntk"


@pytest.mark.parametrize(
    "prepare",
    [
        np.float32,
        np.float64,
        np.float16,
        np.uint8,
        lambda x: np.asfortranarray(x, np.float32),
        lambda x: x.astype(">f8"),
    ],
)
def test_an_array_of_any_type_and_order(prepare, tmp_path):
    x = np.arange(24).reshape(2, 3, 4)
    np.save(tmp_path / "x.npy", prepare(x))
    assert_close(results(onnx_models.identity(tmp_path / "model", 3, 4), tmp_path / "x.npy"), list(x))


def test_an_arrays_header_is_any_python_dictionary(tmp_path):
    header = b"""{ "shape" : (2L,3L) ,"fortran_order":True,"descr":"=u2"}\n"""
    values = np.uint16([[1, 2, 3], [4, 5, 600]])
    (tmp_path / "x.npy").write_bytes(b"\x93NUMPY\2\0" + struct.pack("<I", len(header)) + header + values.tobytes("F"))
    assert_close(results(onnx_models.identity(tmp_path / "model", 3), tmp_path / "x.npy"), list(values))


@pytest.mark.parametrize(
    ("operation", "operands", "expected", "calls"),
    [
        ("Relu", {}, lambda x: np.maximum(x, 0), 3),
        ("CumSum", {"axis": 0}, lambda x: x.cumsum(axis=0), 1),
        ("Slice", {"from": [-1], "to": [-(2**62)], "axes": [0], "steps": [-1]}, lambda x: x[::-1], 1),
    ],
)
def test_arrays_are_cut_into_batches_only_where_rows_are_apart(operation, operands, expected, calls, draw, tmp_path):
    node = onnx_models.helper.make_node(operation, ["x", *operands], ["y"])
    model = onnx_models.save(tmp_path / "model", [node], {"x": ["n", 2]}, constants=operands)
    np.save(tmp_path / "x.npy", x := draw(2500, 2))
    finished = run("cntk-eval", model, "--input", tmp_path / "x.npy", "--output", tmp_path / "y.npz", "--profile")
    assert_close([np.load(tmp_path / "y.npz")["y"]], [expected(x)])
    assert int(finished.stderr.splitlines()[1].split()[2]) == calls


def test_an_array_replaces_an_inputs_default(tmp_path):
    nodes = [onnx_models.helper.make_node("Mul", ["x", "k"], ["y"])]
    model = onnx_models.save(tmp_path / "model", nodes, {"x": ["n", 1], "k": [1]}, constants={"k": np.float32([2])})
    for arrays, factor in (({}, 2), ({"k": [5]}, 5)):
        np.savez(tmp_path / "in.npz", x=[[1], [3]], **arrays)
        for flags in ([], ["--batch", 1]):
            assert_close(results(model, tmp_path / "in.npz", *flags), [factor, 3 * factor])


def test_padded_sequences_come_and_go_with_their_lengths(tmp_path):
    np.savez_compressed(tmp_path / "in.npz", x=np.ones((2, 3, 2)), x_lengths=[1, 3], unused=np.array(["text"]))
    score(RUNNING_SUM, tmp_path / "in.npz", "--output", tmp_path / "out.npz", "--batch", 1)
    out = np.load(tmp_path / "out.npz")
    assert out["y"][..., 0].tolist() == [[1, 0, 0], [1, 2, 3]]
    assert out["y_lengths"].tolist() == [1, 3]


def test_labels_may_be_class_numbers(tmp_path):
    np.savez(tmp_path / "in.npz", x=np.eye(3), truth=[0, 1, 1])
    finished = run(
        "cntk-eval", onnx_models.identity(tmp_path / "model", 3), "--input", tmp_path / "in.npz", "--labels", "truth"
    )
    assert finished.stderr == "errors: 1 of 3 (33.333%)\n"


def test_array_mistakes(tmp_path):
    np.savez(tmp_path / "in.npz", features=np.ones((2, 5)))
    assert "no array 'x'; the file has 'features'" in refusal(RUNNING_SUM, tmp_path / "in.npz")
    assert "has the shape [2, 5]" in refusal(RUNNING_SUM, tmp_path / "in.npz", "--alias", "x=features")
    np.save(tmp_path / "in.npy", np.ones((9, 2)))
    (tmp_path / "in.npy").write_bytes((tmp_path / "in.npy").read_bytes()[:-1])
    assert "in.npy: the array is truncated" in refusal(RUNNING_SUM, tmp_path / "in.npy")


def pixels(height, width):
    return np.random.default_rng(1).integers(256, size=(height, width, 3), dtype=np.uint8)


def bilinear(image, height, width):
    for axis, size in enumerate((height, width)):
        places = (np.arange(size) + 0.5) * image.shape[axis] / size - 0.5
        image = np.apply_along_axis(lambda line, places=places: np.interp(places, range(len(line)), line), axis, image)
    return image


def planes(image):
    """As CNTK's reader gave them: blue first."""
    return image[..., ::-1].transpose(2, 0, 1)


@pytest.fixture
def seen(tmp_path):
    """What a model with samples of some shape is given for an image."""

    def see(image, sample, *flags, name="image.png"):
        Image.fromarray(image).save(tmp_path / name)
        order = [] if {"--channel-order", "--preset"} & set(flags) else ["--channel-order", "bgr"]
        return results(onnx_models.identity(tmp_path / "model", *sample), tmp_path / name, *flags, *order)[0]

    return see


def test_centre_crop_and_mean_file_as_cntk_tests_with(seen, draw, tmp_path):
    image, mean = pixels(20, 31), draw(8, 8, 3) * 50
    numbers = "\n ".join(map(str, mean.ravel()))
    (tmp_path / "mean.xml").write_text(
        f"<opencv_storage><MeanImg><dt>f</dt><data>\n {numbers}</data></MeanImg></opencv_storage>"
    )
    expected = planes(bilinear(image[3:17, 8:22], 8, 8)) - mean.transpose(2, 0, 1)
    # The resized image is rounded to bytes.
    assert np.abs(seen(image, (3, 8, 8), "--crop", 0.7, "--mean", tmp_path / "mean.xml") - expected).max() < 1


def test_channel_order_layout_and_normalisation(seen):
    image = pixels(4, 5)
    assert_close([seen(image, (3, "height", "width"))], [planes(image)])
    assert_close(
        [seen(image, (4, 5, 3), "--channel-order", "rgb", "--mean", "1,2,3", "--std", 2)],
        [(image - np.array([1, 2, 3])) / 2],
    )
    assert_close([seen(image[..., 0], (1, 4, 5))], [image[..., 0]])


def test_resizing_can_cover_or_fit(seen):
    image = pixels(4, 8)
    assert_close([seen(image, (3, 4, 4), "--resize", "crop")], [planes(image[:, 2:6])])
    padded = np.pad(image, [(2, 2), (0, 0), (0, 0)], constant_values=114)
    assert_close([seen(image, (3, 8, 8), "--resize", "pad", "--pad-value", 114)], [planes(padded)])


def test_jpeg(seen, tmp_path):
    found = seen(pixels(16, 16), (3, 16, 16), name="image.JPG")
    assert np.abs(found - planes(np.array(Image.open(tmp_path / "image.JPG")))).max() <= 1


@pytest.mark.parametrize("shape", [(300, 451), (97, 64), (257, 256)])
def test_the_torchvision_preset_is_pillows_resize_and_a_centre_crop(shape, seen):
    image = pixels(*shape)
    height, width = (256 * side // min(shape) for side in shape)
    top, left = round((height - 224) / 2), round((width - 224) / 2)
    resized = np.array(Image.fromarray(image).resize((width, height), Image.Resampling.BILINEAR))
    expected = (resized[top : top + 224, left : left + 224] / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    assert_close([seen(image, (3, "h", "w"), "--preset", "torchvision")], [expected.transpose(2, 0, 1)], 1e-6)


def test_size_serves_open_and_flat_inputs(seen, tmp_path):
    image = pixels(4, 6)
    assert seen(image, (3, "h", "w"), "--size", "3x2").shape == (3, 2, 3)
    assert_close([seen(image[..., 0], (24,), "--size", "6x4")], [image[..., 0].ravel()])
    fixed = onnx_models.identity(tmp_path / "model", 1, 4, 6)
    assert "the size is 5 by 5, but" in refusal(fixed, tmp_path / "image.png", "--size", 5)
    assert "WIDTHxHEIGHT" in refusal(fixed, tmp_path / "image.png", "--size", "5x", status=2)


def test_an_input_of_bytes_takes_no_normalised_pixels(tmp_path):
    Image.new("RGB", (1, 1), (10, 20, 30)).save(tmp_path / "a.png")
    nodes = [onnx_models.helper.make_node("Identity", ["x"], ["y"])]
    flags = (
        onnx_models.save(tmp_path / "model", nodes, {"x": (np.uint8, ["n", 2, 2, 3])}),
        tmp_path / "a.png",
        "--channel-order",
        "rgb",
    )
    assert results(*flags)[0][0, 0].tolist() == [10, 20, 30]
    assert "can't hold -5" in refusal(*flags, "--mean", 15)


def test_only_cntks_colour_models_take_bgr_unasked(tmp_path):
    Image.fromarray(pixels(2, 2)).save(tmp_path / "a.png")
    foreign = onnx_models.identity(tmp_path / "foreign", 3, 2, 2)
    convert(foreign, "-o", tmp_path / "half", "--precision", "fp16")
    convert(foreign, "-o", tmp_path / "plan", "--to", "plan")
    for name in ("foreign", "half", "plan"):
        assert "--preset torchvision, or --channel-order" in refusal(tmp_path / name, tmp_path / "a.png")
    assert_close(results(from_cntk(foreign), tmp_path / "a.png"), [planes(pixels(2, 2))])


def from_cntk(path):
    model = onnx.load(path, format="protobuf")
    model.producer_name = "CNTK"
    path.write_bytes(model.SerializeToString())
    return path


@pytest.fixture
def colours(tmp_path):
    """A model that gives the blue, green and red of an image; and a folder of three."""
    for name, colour in {"blue/a b.png": "blue", "red/c.png": "green", "red/d.png": "red"}.items():
        (tmp_path / "images" / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (3, 3), colour).save(tmp_path / "images" / name)
    flatten = onnx_models.helper.make_node("Flatten", ["x"], ["y"])
    return from_cntk(onnx_models.save(tmp_path / "model", [flatten], {"x": ["n", 3, 1, 1]}))


def test_folders_and_maps_give_labels(colours, tmp_path):
    (tmp_path / "images/._hidden.png").write_text("not an image")
    (tmp_path / "names").write_text("blue\ngreen\nred\n")
    (tmp_path / "map.txt").write_text("images\\blue\\a b.png\t0\r\n\r\nimages/red/c.png\t2\r\n.../images/red/d.png 2")
    assert [line["id"] for line in score(colours, tmp_path / "images")] == ["blue/a b.png", "red/c.png", "red/d.png"]
    flags = "--labels", "labels", "--class-names", tmp_path / "names"
    for source in ("images", "map.txt"):
        assert run("cntk-eval", colours, "--input", tmp_path / source, *flags).stderr == "errors: 1 of 3 (33.333%)\n"


def test_a_folder_is_searched_through_links_and_by_content(colours, tmp_path):
    (tmp_path / "images/red").rename(tmp_path / "elsewhere")
    (tmp_path / "images/red").symlink_to("../elsewhere")
    (tmp_path / "images/blue/again").symlink_to("..")
    (tmp_path / "elsewhere/c.png").rename(tmp_path / "elsewhere/c")
    (tmp_path / "images/notes.txt").write_text("P1 is the first")
    finished = run("cntk-eval", colours, "--input", tmp_path / "images")
    assert [json.loads(line)["id"] for line in finished.stdout.splitlines()] == ["blue/a b.png", "red/c", "red/d.png"]
    assert finished.returncode == 0 and "passing over 'notes.txt'" in finished.stderr


def test_a_broken_picture_is_reported_and_the_others_are_scored(colours, tmp_path):
    (tmp_path / "images/blue/a b.png").write_bytes((tmp_path / "images/red/d.png").read_bytes()[:50])
    Image.new("RGB", (3, 3)).save(tmp_path / "images/red/cc.gif")
    finished = run("cntk-eval", colours, "--input", tmp_path / "images", "--output", tmp_path / "out.npz", "--batch", 1)
    assert finished.returncode == 1 and finished.stderr.count("it is left out") == 2 and "cc.gif" in finished.stderr
    out = np.load(tmp_path / "out.npz")
    assert out["ids"].tolist() == [b"red/c.png", b"red/d.png"] and out["y"].tolist() == [[0, 128, 0], [0, 0, 255]]

    (tmp_path / "map.txt").write_text("absent.png\t0\n" * 100)
    assert "map.txt:1: " in refusal(colours, tmp_path / "map.txt", "--output", tmp_path / "none.npz")
    assert not (tmp_path / "none.npz").exists()


def test_a_maps_paths_mean_what_they_do_in_training(colours, tmp_path):
    with zipfile.ZipFile(tmp_path / "images/all.zip", "w") as archive:
        archive.write(tmp_path / "images/red/c.png", "c.png")
    (tmp_path / "images/red/map.txt").write_text("d.png\t0\n.../d.png\t0\n../all.zip@/c.png\t0\n")
    Image.new("RGB", (3, 3), "blue").save(tmp_path / "d.png")
    finished = run("cntk-eval", colours, "--input", "images/red/map.txt", cwd=tmp_path)
    found = [json.loads(line)["outputs"]["y"] for line in finished.stdout.splitlines()]
    assert found == [[255, 0, 0], [0, 0, 255], [0, 128, 0]] and "there is one beside the list too" in finished.stderr


def test_the_converter_verifies_and_calibrates_on_pictures(colours, draw, tmp_path):
    nodes = [onnx_models.helper.make_node("Conv", ["x", "w"], ["y"])]
    model = onnx_models.save(tmp_path / "conv", nodes, {"x": ["n", 3, 4, 4]}, constants={"w": draw(8, 3, 3, 3)})
    flags = "--calibrate", tmp_path / "images", "--preset", "torchvision"
    report = convert(model, "-o", tmp_path / "int8", "--precision", "int8", *flags).stdout
    assert float(re.search(r"the error is ([\d.]+)%", report)[1]) < 3
    assert "difference is 0" in convert(colours, "-o", tmp_path / "copy", "--verify", tmp_path / "images").stdout
    assert run("cntk-convert", colours, "-o", tmp_path / "other", "--crop", 0.5).returncode == 2
