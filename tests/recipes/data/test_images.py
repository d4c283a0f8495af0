import struct
import sys
import zlib
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image, ImageOps

from neutron_recipes import (
    CalibrationError,
    DataFiles,
    MissingExtraError,
    ModelInputSpec,
    describe_data,
)
from support.data import assert_same, labelled, labels, read, rows, save, save_all

RGB, GREY = (1, 3, 8, 8), (1, 1, 8, 8)


def photo(width=8, height=8):
    return Image.fromarray(np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8))


def as_tensor(image):
    return torch.from_numpy(np.atleast_3d(np.array(image))).permute(2, 0, 1)[None] / 255


@pytest.mark.parametrize("name", ["a.png", "a.BMP", "a.JPG", "a.webp", "a.tif"])
def test_formats(name):
    save(name, photo())
    with Image.open(name) as decoded:
        assert_same(rows(name, RGB), as_tensor(decoded))


@pytest.mark.parametrize("mode", ["1", "L", "LA", "P", "RGBA", "CMYK"])
@pytest.mark.parametrize(("shape", "wanted"), [(RGB, "RGB"), (GREY, "L")])
def test_every_mode_gets_the_inputs_channels(mode, shape, wanted):
    image = photo().convert(mode)
    assert_same(rows(save("a.tif", image), shape), as_tensor(image.convert(wanted)))


def test_16_bits_are_scaled_and_not_clipped():
    grey = photo().convert("L")
    deep = Image.fromarray(np.array(grey).astype(np.uint16) * 257)
    assert_same(rows(save("a.png", deep), RGB), as_tensor(grey.convert("RGB")))


def test_exif_turns_it_before_the_crop():
    exif = Image.Exif()
    exif[0x0112] = 6
    photo(12, 8).rotate(90, expand=True).save("a.png", exif=exif)
    assert_same(rows("a.png", (1, 3, 8, 12)), as_tensor(photo(12, 8)))


def test_the_short_side_is_fitted_and_the_centre_kept():
    framed = ImageOps.expand(Image.new("L", (40, 32), 255), (20, 0), fill=0)
    assert_same(rows(save("wide.png", framed), GREY), torch.ones(GREY))
    assert_same(rows(save("tall.png", framed.rotate(90, expand=True)), GREY), torch.ones(GREY))


def test_stretching_keeps_the_whole_picture():
    data = DataFiles(save("a.png", photo(40, 10)), resize="stretch")
    assert_same(rows(data, RGB), as_tensor(photo(40, 10).resize((8, 8), Image.Resampling.BILINEAR)))
    assert "stretched to 8x8" in describe_data(data, RGB)


@pytest.mark.parametrize("fill", [None, 114])
@pytest.mark.parametrize(("mode", "shape"), [("RGB", RGB), ("L", GREY), ("I;16", GREY)])
def test_a_letterbox_keeps_the_whole_picture_and_its_proportions(mode, shape, fill):
    white = Image.new(mode, (32, 12), 65535 if mode == "I;16" else "white")
    expected = torch.full(shape, (fill or 0) / 255)
    expected[:, :, 2:5] = 1
    for image, values in ((white, expected), (white.transpose(Image.TRANSPOSE), expected.mT)):
        data = DataFiles(save("a.png", image), resize="letterbox", letterbox_fill=fill)
        torch.testing.assert_close(rows(data, shape), values)


def test_bgr_order_comes_before_mean_and_std():
    data = DataFiles(save("a.png", photo()), bgr=True, mean=[0.1, 0.2, 0.3])
    mean = torch.tensor([0.1, 0.2, 0.3])[:, None, None]
    assert_same(rows(data, RGB), as_tensor(photo()).flip(1) - mean)
    with_alpha = rows(DataFiles("a.png", bgr=True), (1, 4, 8, 8))
    assert_same(with_alpha, as_tensor(photo().convert("RGBA"))[:, [2, 1, 0, 3]])


@pytest.mark.slow
@pytest.mark.parametrize("size", [(37, 21), (20, 45), (5, 6), (33, 33)])
def test_the_values_are_torchvisions(size):
    from torchvision import transforms

    mean, std = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
    steps = [transforms.Resize(8), transforms.CenterCrop(8), transforms.ToTensor()]
    expected = transforms.Compose([*steps, transforms.Normalize(mean, std)])(photo(*size))
    data = DataFiles(save("a.png", photo(*size)), mean=mean, std=std)
    assert_same(rows(data, RGB), expected[None])


def test_mean_and_std():
    data = DataFiles(save("a.png", photo()), mean=[0.1, 0.2, 0.3], std=0.5)
    mean = torch.tensor([0.1, 0.2, 0.3])[:, None, None]
    assert_same(rows(data, RGB), (as_tensor(photo()) - mean) / 0.5)
    with pytest.raises(CalibrationError, match=r"--mean .* has 3 values.* 1 channel"):
        read(data, GREY)


def test_other_shapes_and_types_of_input():
    path, pixels = save("a.png", photo()), torch.from_numpy(np.array(photo()))[None]
    assert_same(rows(path, (1, 8, 8, 3)), pixels / 255)
    assert_same(rows(path, (1, 8, 8)), as_tensor(photo().convert("L"))[0])
    assert torch.equal(rows(path, ModelInputSpec((1, 8, 8, 3), torch.uint8)), pixels)


def test_an_image_for_each_of_two_inputs():
    save_all({"d/0/right.png": photo().convert("L"), "d/0/left.png": photo()})
    ((left, right),) = read("d", [RGB, GREY])
    assert_same(left, as_tensor(photo()))
    assert_same(right, as_tensor(photo().convert("L")))


@pytest.mark.parametrize("root", ["d", "d/train"])
def test_sorted_class_folders_give_the_labels(root):
    names = ["dog/a.png", "dog/more/b.png", "mask/mask_1.png", "Zebra/c.png", "image/d.png"]
    save_all({f"{root}/{name}": photo(9) for name in names} | {"d/README.txt": "Pets"})
    assert labels("d", RGB) == [0, 1, 1, 2, 3]
    assert labelled("d", RGB)[0].classes == ("Zebra", "dog", "image", "mask")
    assert describe_data(DataFiles("d", mean=2), RGB).startswith(
        "5 images in 4 class folders, resized to 8x8, values -2 to -1"
    )


def test_a_list_of_the_classes_does_not_replace_their_folders():
    save_all({f"d/{name}.png": photo() for name in ("a/0", "a/1", "b/0")})
    assert labels(save("d/classes.csv", "a\nb\n"), RGB) == [0, 0, 1]


def test_a_table_among_photos_gives_their_labels():
    save_all({"d/images/a.png": photo(), "d/images/b.png": photo()})
    assert labels(save("d/train.csv", "id,breed\nb,collie\na,pug\n"), RGB) == [1, 0]


def test_masks_beside_their_photos_are_no_samples():
    save_all({"d/1.png": photo(), "d/1_mask.png": Image.new("L", (8, 8))})
    assert_same(rows("d", RGB), as_tensor(photo()))


def claiming(width, height):
    """A small file whose header states another size."""
    data = bytearray(Path(save("a.png", photo())).read_bytes())
    data[16:24] = struct.pack(">II", width, height)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    return save("a.png", bytes(data))


REFUSED = {
    r"a\.png has 10000x10000 pixels, and the limit is 80,000,000": lambda: claiming(10**4, 10**4),
    r"a\.png has more pixels than the limit": lambda: claiming(10**5, 10**5),
    "once resized on its short side": lambda: save("a.png", Image.new("1", (1, 1_300_000))),
    r"Cannot read the image a\.jpg": lambda: save("a.jpg", b""),
    r"a\.png: .*truncated": lambda: save("a.png", Path(save("a.png", photo())).read_bytes()[:99]),
}


@pytest.mark.parametrize("message", REFUSED)
def test_refused(message):
    with pytest.raises(CalibrationError, match=message):
        read(REFUSED[message](), RGB)


@pytest.mark.parametrize(
    ("shape", "message"), [((1, 64), "--preprocess"), ((1, 1, 9000, 9000), "the limit is")]
)
def test_an_input_that_takes_no_image(shape, message):
    with pytest.raises(CalibrationError, match=message):
        read(save("a.png", photo()), shape)


def test_without_pillow(monkeypatch):
    path = save("a.png", photo())
    monkeypatch.setitem(sys.modules, "PIL.Image", None)
    with pytest.raises(MissingExtraError, match="'images' extra"):
        read(path, RGB)
