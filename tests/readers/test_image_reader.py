"""Images, and what the transforms do to them."""

import base64
import io
import struct
import zipfile

import cntk as C
import numpy as np
import onnx_models
import pytest
from conftest import results, run
from PIL import Image, PngImagePlugin
from reading import assert_sequences, read, refusal, train

TRANSPOSE = "{ type = Transpose }"


def picture(height=12, width=16, seed=0):
    return np.random.default_rng(seed).integers(256, size=(height, width, 3), dtype=np.uint8)


def planes(pixels):
    """As a sample: blue, green and red."""
    return np.asarray(pixels)[:, :, ::-1].transpose(2, 0, 1).ravel()


def encoded(image, kind, **options):
    file = io.BytesIO()
    (image if isinstance(image, Image.Image) else Image.fromarray(image)).save(file, kind, **options)
    return file.getvalue()


def listed(folder, *files):
    for i, content in enumerate(files):
        (folder / f"{i}.img").write_bytes(content)
    (folder / "map").write_text("".join(f"{i}.img\t{i % 3}\n" for i in range(len(files))))


def deserializer(*transforms, keys="", kind="ImageDeserializer"):
    inputs = f"x = {{ transforms = ({':'.join(transforms)}) }}; y = {{ labelDim = 3 }}"
    return f"deserializers = ({{ type = {kind}; file = map; input = {{ {inputs} }}; {keys} }})"


def scale(width, height, keys="channels = 3"):
    return f"{{ type = Scale; width = {width}; height = {height}; {keys} }}"


def write_matrices(path, **matrices):
    parts = (f"<{name}><data>\n{' '.join(map(str, np.ravel(x)))}</data></{name}>" for name, x in matrices.items())
    path.write_text('<?xml version="1.0"?>\n<opencv_storage>' + "".join(parts) + "</opencv_storage>")


def test_each_encoding(tmp_path):
    rgb = Image.fromarray(picture(5, 7))
    kinds = [(rgb, "PNG"), (rgb, "JPEG"), (rgb.convert("CMYK"), "JPEG")]
    kinds += [(rgb.convert(mode), "BMP") for mode in ("RGB", "RGBA", "P", "L", "1")]
    kinds += [(rgb, "WEBP"), (rgb, "PPM"), *((rgb.convert(mode), "TIFF") for mode in ("RGB", "P", "L", "1"))]
    files = [encoded(image, kind) for image, kind in kinds]
    listed(tmp_path, *files)
    found = read(tmp_path, deserializer(TRANSPOSE), x=105, y=3)
    assert_sequences(found["x"], [planes(Image.open(io.BytesIO(file)).convert("RGB")) for file in files], 1)
    assert_sequences(found["y"], np.eye(3)[np.arange(len(files)) % 3])


def decoded(folder, file):
    """As [height, width, red green blue]."""
    (folder / "image").write_bytes(file)
    return results(onnx_models.identity(folder / "any", "h", "w", 3), folder / "image", "--channel-order", "rgb")[0]


@pytest.mark.parametrize(("kind", "options"), [("JPEG", {}), ("PNG", {}), ("WEBP", {"lossless": True}), ("TIFF", {})])
def test_a_picture_is_turned_upright(tmp_path, kind, options):
    stored = np.array(Image.open(io.BytesIO(encoded(picture(5, 7), kind, **options))))
    turned = stored.transpose(1, 0, 2)
    views = [
        stored,
        stored[:, ::-1],
        stored[::-1, ::-1],
        stored[::-1],
        turned,
        turned[:, ::-1],
        turned[::-1, ::-1],
        turned[::-1],
    ]
    exif = Image.Exif()
    for exif[0x112], expected in enumerate(views, 1):
        np.testing.assert_array_equal(decoded(tmp_path, encoded(picture(5, 7), kind, exif=exif, **options)), expected)


def bmp(width, height, bits, compression, tables, pixels):
    header = struct.pack("<IiiHHI20x", 40, width, height, 1, bits, compression) + tables
    return b"BM" + struct.pack("<8xI", 14 + len(header)) + header + pixels


def linear_png():
    chunks = PngImagePlugin.PngInfo()
    chunks.add(b"gAMA", struct.pack(">I", 100000))
    return encoded(np.uint8([[[10, 20, 30, 0], [40, 50, 60, 99]]]), "PNG", pnginfo=chunks)


GREYS = b"".join(bytes([10 * i] * 4) for i in range(16))
STORED = {
    "gamma and alpha": (linear_png(), [[[10, 20, 30], [40, 50, 60]]]),
    "16 bits": (encoded(np.uint16([[0x12FF, 0xFF00]]), "PNG"), [[0x12, 0xFF]]),
    "masks": (bmp(1, 1, 32, 3, struct.pack("<3I", 0xFF, 0xFF00, 0xFF0000), b"\1\2\3\4"), [[[1, 2, 3]]]),
    "565": (bmp(1, 1, 16, 3, struct.pack("<3I", 0xF800, 0x7E0, 0x1F), b"\x41\x18\0\0"), [[[24, 8, 8]]]),
    "runs": (
        bmp(3, 2, 8, 1, GREYS, bytes([0, 3, 1, 2, 3, 0, 0, 0, 0, 2, 1, 0, 2, 4, 0, 1])),
        [[0, 40, 40], [10, 20, 30]],
    ),
    "half runs": (bmp(3, 1, 4, 2, GREYS, bytes([3, 0x12, 0, 1])), [[10, 20, 10]]),
    "PBM": (b"P1\n# comment\n3 1\n01 0", [[255, 0, 255]]),
    "raw PBM": (b"P4 2 2\n\x80\x40", [[0, 255], [255, 0]]),
    "PGM": (b"P2 2 1 15 5 15\n", [[85, 255]]),
    "raw PPM": (b"P6 1 1 65535\n\1\2\3\4\5\6", [[[1, 3, 5]]]),
}


@pytest.mark.parametrize("name", STORED)
def test_pixels_are_the_stored_values(tmp_path, name):
    file, expected = STORED[name]
    found = decoded(tmp_path, file)
    np.testing.assert_array_equal(found, np.broadcast_to(np.atleast_3d(expected), (*np.shape(expected)[:2], 3)))


@pytest.mark.parametrize("progressive", [False, True])
def test_a_jpeg_is_refused_only_if_pixels_are_missing(tmp_path, progressive):
    whole = encoded(picture(40, 40), "JPEG", progressive=progressive)
    untidy = whole.replace(b"\xff\xdb", b"junk\xff\xdb", 1)
    for file in (untidy, whole[:-2], whole[:-2] + bytes(9) + whole[-2:]):
        np.testing.assert_array_equal(decoded(tmp_path, file), Image.open(io.BytesIO(whole)))
    for file in (untidy[:-50], whole[: whole.rfind(b"\xff\xda")]):
        listed(tmp_path, file)
        assert "0.img: the JPEG" in refusal(tmp_path, deserializer(TRANSPOSE), x=4800)


def test_a_mean_of_another_size_is_refused(tmp_path):
    listed(tmp_path, encoded(picture(), "PNG"))
    write_matrices(tmp_path / "mean.xml", MeanImg=picture(3, 3))
    reader = deserializer(scale(2, 2), "{ type = Mean; meanFile = mean.xml }", TRANSPOSE)
    assert "mean.xml: the mean has 27 values, but an image has 12" in refusal(tmp_path, reader, x=12)


def test_unscaled_images_have_the_shape_of_the_first(tmp_path):
    listed(tmp_path, encoded(picture(4, 6), "PNG"), encoded(picture(6, 4), "PNG"))
    streams = C.io.StreamDefs(x=C.io.StreamDef("image", transforms=[]), y=C.io.StreamDef("label", shape=3))
    source = C.io.MinibatchSource(C.io.ImageDeserializer(tmp_path / "map", streams), randomize=False)
    np.testing.assert_array_equal(
        source.next_minibatch(1)[source["x"]].asarray(), planes(picture(4, 6)).reshape(1, 1, 3, 4, 6)
    )
    with pytest.raises((RuntimeError, ValueError), match=r"1\.img: the image is 4 x 6 x 3"):
        source.next_minibatch(1)


def test_without_transpose_channels_come_last_and_grey_has_one(tmp_path):
    listed(tmp_path, encoded(picture(), "PNG"))
    assert_sequences(read(tmp_path, deserializer(scale(16, 12)), x=576)["x"], [picture()[:, :, ::-1].ravel()])
    grey = read(tmp_path, deserializer(TRANSPOSE, keys="grayscale = true"), x=192)["x"]
    assert_sequences(grey, [(picture() @ [0.299, 0.587, 0.114]).ravel()], 0.51)


def test_zip_archives_base64_and_paths_from_windows(tmp_path):
    files = [encoded(picture(seed=seed), "PNG") for seed in range(2)]
    expected = [planes(picture(seed=seed)) for seed in range(2)]
    (tmp_path / "data").mkdir()
    with zipfile.ZipFile(tmp_path / "data/all.zip", "w") as archive:
        archive.writestr("in/a b.png", files[0], zipfile.ZIP_DEFLATED)
        archive.writestr("c.png", files[1])
    (tmp_path / "map").write_text("\ufeffk\tdata\\all.zip@\\in\\a b.png\t2\r\n\r\nl\t.../data/all.zip@/c.png\t0")
    found = read(tmp_path, deserializer(TRANSPOSE), x=576)
    assert found["keys"] == ["k", "l"]
    assert_sequences(found["x"], expected)

    lines = [b"1\t" + base64.b64encode(file) + b"\n" for file in (files[0], b"no image", files[1])]
    (tmp_path / "map").write_bytes(b"".join(lines))
    reader = deserializer(TRANSPOSE, kind="Base64ImageDeserializer")
    assert "map: the image with the key '1': this is not a JPEG" in refusal(tmp_path, reader, x=576)
    found = read(tmp_path, reader + "; maxErrors = 1", warns=True, x=576, y=3)
    assert found["keys"] == ["0", "2"]
    assert_sequences(found["x"], expected)


@pytest.mark.parametrize("subsampling", ["4:4:4", "4:2:2", "4:2:0"])
@pytest.mark.parametrize("progressive", [False, True])
def test_ten_views_are_cut_from_the_whole_decoded_image(tmp_path, subsampling, progressive):
    listed(tmp_path, encoded(picture(131, 150), "JPEG", subsampling=subsampling, progressive=progressive))
    whole = read(tmp_path, deserializer(TRANSPOSE), x=3 * 131 * 150)["x"][0].reshape(3, 131, 150)
    crop = "{ type = Crop; cropType = multiView10; cropSize = 23:17 }"
    views = [whole[:, y : y + 17, x : x + 23] for y, x in ((0, 0), (0, 127), (114, 0), (114, 127), (57, 63))]
    views += [view[:, :, ::-1] for view in views]
    found = read(tmp_path, deserializer(crop, TRANSPOSE), x=3 * 17 * 23)
    assert_sequences(found["x"], [view.ravel() for view in views])


@pytest.mark.parametrize(
    ("interpolation", "filter_", "tolerance"),
    [("linear", "BILINEAR", 1), ("cubic", "BICUBIC", 4), ("lanczos", "LANCZOS", 4)],
)
def test_scaling_is_close_to_pillows(tmp_path, interpolation, filter_, tolerance):
    """Pillow's kernels differ a little from OpenCV's, so the image is smooth."""
    y, x = np.mgrid[:12, :16]
    smooth = (128 + 100 * np.sin(np.dstack([x / 3, y / 4, (x + y) / 5]))).astype(np.uint8)
    listed(tmp_path, encoded(smooth, "PNG"))
    reader = deserializer(scale(40, 27, f"channels = 3; interpolations = {interpolation}"), TRANSPOSE)
    expected = planes(Image.fromarray(smooth).resize((40, 27), Image.Resampling[filter_]))
    assert_sequences(read(tmp_path, reader, x=3240)["x"], [expected], tolerance)


def ramp(height, width):
    """Red is the column, and green the row."""
    y, x = np.mgrid[:height, :width]
    return np.dstack([x, y, 0 * x]).astype(np.uint8)


@pytest.mark.parametrize(
    ("keys", "areas", "ratios"),
    [
        ("cropType = randomSide; sideRatio = 0.4:0.8", (0.08, 0.32), (1, 1)),
        ("cropType = randomArea; areaRatio = 0.1:0.3; aspectRatio = 0.6:1", (0.1, 0.3), (0.6, 1 / 0.6)),
    ],
)
def test_random_crops_cover_their_ranges(tmp_path, keys, areas, ratios):
    listed(tmp_path, encoded(ramp(120, 240), "PNG"))
    (tmp_path / "map").write_text("0.img\t0\n" * 300)
    crop = f"{{ type = Crop; jitterType = uniRatio; {keys} }}"
    reader = deserializer(crop, scale(2, 2, "channels = 3; interpolations = nearest"), TRANSPOSE)
    samples = np.reshape(read(tmp_path, reader, x=12)["x"], (300, 3, 2, 2))
    widths, heights = 2 * np.diff(samples[:, 2, 0]).ravel(), 2 * np.diff(samples[:, 1, :, 0]).ravel()
    assert 110 < (widths < 0).sum() < 190
    for found, expected in ((abs(widths) * heights / (120 * 240), areas), (abs(widths) / heights, ratios)):
        np.testing.assert_allclose([found.min(), found.max()], expected, rtol=0.1)
    assert samples[:, 1, 0, 0].min() < 3 and samples[:, 1, 0, 0].max() > 50 and samples[:, 2].max() > 200


def test_colour_and_intensity(tmp_path):
    pixels = np.uint8([[[100, 120, 140], [60, 50, 40]]])
    listed(tmp_path, encoded(pixels, "PNG"))
    (tmp_path / "map").write_text("0.img\t0\n" * 400)
    plain = planes(pixels).reshape(3, 2).astype(float)

    def jittered(keys):
        return np.reshape(read(tmp_path, deserializer(f"{{ {keys} }}", TRANSPOSE), x=6)["x"], (400, 3, 2))

    def assert_draws(draws, low, high):
        np.testing.assert_allclose(draws, np.broadcast_to(draws[:, :1], draws.shape), atol=1e-3)
        np.testing.assert_allclose([draws.min(), draws.max()], [low, high], atol=0.03 * (high - low))

    assert_draws((jittered("type = Color; brightnessRadius = 0.2") - plain).reshape(400, 6) / plain.mean(), -0.2, 0.2)
    assert_draws((jittered("type = Color; contrastRadius = 0.3") / plain).reshape(400, 6), 0.7, 1.3)
    saturated = jittered("type = Color; saturationRadius = 0.5")
    assert (saturated.max(axis=1) == plain.max(axis=0)).all()
    assert_draws(np.ptp(saturated, axis=1) / np.ptp(plain, axis=0), 0.5, 1.5)

    write_matrices(tmp_path / "eigen.xml", EigVal=[10, 0, 0], EigVec=[[1, 0, 0], [0.5, 0, 0], [0, 0, 0]])
    shifts = jittered("type = Intensity; intensityFile = eigen.xml; intensityStdDev = 0.5") - plain
    np.testing.assert_allclose(shifts[:, :, 0].std(axis=0), [0, 2.5, 5], rtol=0.12)


def test_each_epoch_draws_anew_whatever_the_threads(tmp_path):
    listed(tmp_path, *(encoded(picture(seed=seed), "PNG") for seed in range(30)))
    reader = deserializer("{ type = Crop; cropType = randomSide; cropSize = 2 }", TRANSPOSE) + "; randomize = false"
    runs = [
        train(tmp_path, reader, 12, 3, f"numCPUThreads={n}", keys="minibatchSize = 3; maxEpochs = 2")[0] for n in (1, 2)
    ]
    np.testing.assert_array_equal(*runs)
    assert (np.array(runs[0][:10]) != runs[0][10:]).any(axis=2).mean() > 0.9


def test_scoring_preprocesses_as_testing_did(tmp_path):
    listed(tmp_path, *(encoded(picture(31, 45, seed), "JPEG") for seed in range(5)))
    (tmp_path / "map").write_text((tmp_path / "map").read_text().replace(".img", ".jpg"))
    for i in range(5):
        (tmp_path / f"{i}.img").rename(tmp_path / f"{i}.jpg")
    mean = picture(8, 8)
    write_matrices(tmp_path / "mean.xml", MeanImg=mean[:, :, ::-1])
    reader = "readerType = ImageReader; file = map; y = { labelDim = 3 }; x = { width = 8; height = 8; channels = 3; "
    reader += "cropType = center; sideRatio = 0.875%s }"
    given = read(tmp_path, reader % "; meanFile = mean.xml", x=192)["x"]
    assert_sequences(given, [x - planes(mean) for x in read(tmp_path, reader % "", x=192)["x"]])

    train(tmp_path, reader % "; meanFile = $mean$", "8:8:3", 3, "mean=mean.xml")
    configured = ["train.cntk", "--reader", "train", "--set", "mean=mean.xml"]
    for source in (configured, ["map", "--crop", "0.875", "--mean", "mean.xml"]):
        assert_sequences(
            [x.ravel() for x in results("m", *source, "--node", "x", cwd=tmp_path)], [x[0] for x in given], 0
        )
    finished = run("cntk-eval", "m", "--input", *configured, "--labels", "y", "--shard", "1/2", cwd=tmp_path)
    assert " of 2 (" in finished.stderr and [line[7] for line in finished.stdout.splitlines()] == ["1", "3"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("0.img\t0\n0.img\t3\n", "map:2: expected a label from 0 to 2, found '3'"),
        ("0.img 0\n", "map:1: expected a path and a label"),
        ("0.img\t0\nabsent.png\t1\n", "map: the image with the key '1': absent.png"),
        ("absent.zip@/a.png\t1\n", "absent.zip: can't be opened"),
        ("1.img\t0\n", "the image is 4 x 4 x 3, but a sample has 576 values"),
        ("2.img\t0\n", "2.img: the BMP is cut short"),
        ("\n", "there are no usable sequences"),
    ],
)
def test_mistakes(tmp_path, text, message):
    listed(tmp_path, encoded(picture(), "PNG"), encoded(picture(4, 4), "PNG"), encoded(picture(), "BMP")[:-9])
    (tmp_path / "map").write_text(text)
    assert message in refusal(tmp_path, deserializer(TRANSPOSE), x=576)
