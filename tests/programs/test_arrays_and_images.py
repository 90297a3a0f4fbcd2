import numpy as np
import onnx_models
import pytest
from conftest import FIXTURES, assert_close, refusal, results, run, score
from PIL import Image

RUNNING_SUM = FIXTURES / "cases/running-sum/model.cntk"


@pytest.mark.parametrize(
    "prepare", [np.float32, np.float64, np.float16, np.uint8, lambda x: np.asfortranarray(x, np.float32)]
)
def test_an_array_of_any_type_and_order(prepare, tmp_path):
    x = np.arange(24).reshape(2, 3, 4)
    np.save(tmp_path / "x.npy", prepare(x))
    assert_close(results(onnx_models.identity(tmp_path / "model", 3, 4), tmp_path / "x.npy"), list(x))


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
        return results(onnx_models.identity(tmp_path / "model", *sample), tmp_path / name, *flags)[0]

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


def test_folders_and_maps_give_labels(tmp_path):
    model = onnx_models.save(
        tmp_path / "model", [onnx_models.helper.make_node("Flatten", ["x"], ["y"])], {"x": ["n", 3, 1, 1]}
    )
    for name, colour in {"blue/a b.png": "blue", "red/c.png": "green", "red/d.png": "red"}.items():
        (tmp_path / "images" / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (3, 3), colour).save(tmp_path / "images" / name)
    (tmp_path / "images/._hidden.png").write_text("not an image")
    (tmp_path / "names").write_text("blue\ngreen\nred\n")
    (tmp_path / "map.txt").write_text("images\\blue\\a b.png\t0\r\n\r\nimages/red/c.png\t2\r\n.../images/red/d.png 2")
    assert [line["id"] for line in score(model, tmp_path / "images")] == ["blue/a b.png", "red/c.png", "red/d.png"]
    for source in ("images", "map.txt"):
        finished = run(
            "cntk-eval", model, "--input", tmp_path / source, "--labels", "labels", "--class-names", tmp_path / "names"
        )
        assert finished.stderr == "errors: 1 of 3 (33.333%)\n"

    (tmp_path / "images/red/c.png").write_bytes((tmp_path / "images/red/d.png").read_bytes()[:50])
    assert "map.txt:3: " in refusal(model, tmp_path / "map.txt")
