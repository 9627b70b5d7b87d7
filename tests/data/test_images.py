import struct
import zlib

import numpy as np
import pytest
import torch
from helpers import tiles
from image_files import write_folder, write_raster
from PIL import Image
from small_models import BandMeans

import coverset as cs

RGB = cs.Model(BandMeans(), bands="rgb", classes=["Sand", "Forest", "River"])
ORANGE = Image.new("RGB", (12, 8), (255, 102, 0))


def means(model, images, **options):
    return cs.infer(model, images, **options).logits


def test_every_format_is_read_and_litter_is_not(tmp_path):
    folder = tmp_path / "été 2024" / "deep"
    folder.mkdir(parents=True)
    for name in ("a.JPG", "b.jpeg", "c é.png", "d.webp", "e.tif", "f.TIFF"):
        ORANGE.save(folder / name, quality=100) if name[0] in "abd" else ORANGE.save(folder / name)
    np.save(folder / "g.npy", np.array(ORANGE))
    (tmp_path / "__MACOSX").mkdir()
    for name in (".DS_Store", "Thumbs.db", "._x.jpg", "__MACOSX/x.jpg", "e.tif.aux.xml", "README.md"):
        (tmp_path / name).write_text("litter")
    (folder / "loop").symlink_to(tmp_path)
    outputs = cs.infer(RGB, tmp_path)
    assert outputs.logits == pytest.approx(np.tile([1, 0.4, 0], (7, 1)), abs=0.02)
    assert outputs.ids[2] == "été 2024/deep/c é.png"


@pytest.mark.parametrize(
    ("image", "name", "expected"),
    [
        (Image.new("L", (8, 8), 51), "grey.png", [0.2] * 3),
        (Image.new("L", (8, 8), 51), "grey.tif", [0.2] * 3),
        (ORANGE.quantize(4), "palette.png", [1, 0.4, 0]),
        (ORANGE.quantize(4), "palette.tif", [1, 0.4, 0]),
        (Image.new("RGBA", (8, 8), (0, 0, 0, 51)), "clear.png", [0.8] * 3),
        (Image.new("RGBA", (8, 8), (0, 0, 0, 51)), "clear.tif", [0.8] * 3),
        (ORANGE.convert("CMYK"), "print.jpg", [1, 0.4, 0]),
        (ORANGE.convert("CMYK"), "print.tif", [1, 0.4, 0]),
    ],
)
def test_photos_read_as_a_viewer_shows_them(tmp_path, image, name, expected):
    image.save(tmp_path / name)
    assert means(RGB, tmp_path)[0] == pytest.approx(expected, abs=0.02)


def test_exif_rotation(tmp_path):
    class Shape(torch.nn.Module):
        def forward(self, images):
            return torch.tensor([images.shape[2:]] * len(images)).float()

    exif = Image.Exif()
    exif[0x0112] = 6
    ORANGE.save(tmp_path / "turned.jpg", exif=exif)
    assert means(cs.Model(Shape()), tmp_path).tolist() == [[12, 8]]


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("a.png", np.uint16([257, 300, 65535])),
        ("a.tif", np.uint16([1, 300, 65535])),
        ("a.tif", np.float32([-0.01, 0.1234, 1.7])),
    ],
)
def test_full_depth(tmp_path, name, values):
    write_raster(
        tmp_path / name, np.tile(values[:, None, None], (8, 8)), driver="PNG" if "png" in name else "GTiff"
    )
    assert means(RGB, tmp_path)[0] == pytest.approx(values, rel=1e-6)


def test_a_fourth_band_is_data_to_a_model_of_four(tmp_path):
    values = np.tile(np.uint8([255, 102, 51, 0])[:, None, None], (8, 8))
    write_raster(tmp_path / "a.tif", values)
    assert means(cs.Model(BandMeans(), bands="r,g,b,nir"), tmp_path)[0] == pytest.approx([1, 0.4, 0.2, 0])


@pytest.mark.parametrize("size", [None, 8])
def test_unequal_sizes_keep_their_order(tmp_path, size):
    for number, side in enumerate([8, 20, 8, 13]):
        Image.new("RGB", (side, 9), (51 * number,) * 3).save(tmp_path / f"{number}.png")
    assert means(cs.Model(BandMeans(), size=size), tmp_path)[:, 0] == pytest.approx([0, 0.2, 0.4, 0.6])


def test_folders_are_matched_by_name_not_order(tmp_path):
    write_folder(tmp_path, tiles(2)[0], ["RIVER", "sand"])
    assert list(cs.infer(RGB, tmp_path).labels) == [2, 0]
    with pytest.raises(cs.CoversetError, match="match no class: 'RIVER', 'sand'"):
        cs.calibrate(cs.infer(cs.Model(BandMeans()), tmp_path))


def test_a_dataset_in_sort_order_is_matched_by_name(tmp_path):
    from torchvision.datasets import ImageFolder

    images, labels = tiles(6)
    dataset = ImageFolder(write_folder(tmp_path, images, labels))
    expected = cs.infer(RGB, tmp_path)
    for outputs in (cs.infer(RGB, dataset), cs.infer(RGB, torch.utils.data.Subset(dataset, range(6)))):
        assert np.array_equal(outputs.labels, expected.labels) and np.array_equal(
            outputs.logits, expected.logits
        )
    pairs = torch.utils.data.TensorDataset(torch.tensor(images) / 255, torch.arange(6) % 3)
    assert list(cs.infer(RGB, pairs).labels) == [0, 1, 2, 0, 1, 2]
    assert means(RGB, pairs) == pytest.approx(means(RGB, images))


def test_a_truncated_image_is_named_and_the_rest_are_done(tmp_path):
    write_folder(tmp_path, *tiles(6))
    path = tmp_path / "River" / "1.png"
    path.write_bytes(path.read_bytes()[:200])
    with pytest.warns(cs.CoversetWarning, match="River/1.png"):
        outputs = cs.infer(RGB, tmp_path)
    assert list(outputs.skipped) == ["River/1.png"]
    assert [RGB.classes[label] for label in outputs.labels] == [name.split("/")[0] for name in outputs.ids]
    assert len(outputs) == 5


def test_bands_are_matched_by_name_or_refused(tmp_path):
    values = np.tile(np.arange(13, dtype=np.uint16)[:, None, None], (8, 8))
    model = cs.Model(BandMeans(), bands=["B8A", "B04", "B09"])
    named = write_raster(tmp_path / "named.tif", values[:4], ["B4", "B9", "B11", "B8A"])
    assert means(model, named).tolist() == [[3, 0, 1]]
    bare = write_raster(tmp_path / "bare.tif", values)
    assert means(model, bare, image_bands="eurosat").tolist() == [[12, 3, 8]]
    assert means(model, bare, image_bands="sentinel2-l1c").tolist() == [[8, 3, 9]]
    assert means(RGB, bare, image_bands="eurosat").tolist() == [[3, 2, 1]]
    with pytest.raises(cs.CoversetError, match="it has 13 bands, but the model takes 3"):
        means(model, bare)
    with pytest.raises(cs.CoversetError, match="the model needs red, green, blue"):
        means(RGB, write_raster(tmp_path / "other.tif", values[:3], ["VV", "VH", "HH"]))


def test_other_units_name_both_ranges():
    images, labels = tiles(30)
    calibration = cs.calibrate(cs.infer(RGB, images, labels=labels))
    counts = np.full((2, 3, 8, 8), 3000, dtype=np.uint16)
    with pytest.raises(cs.CoversetError, match=r"from 3000 to 3000, but the calibration images held 0 to"):
        calibration.predict(cs.infer(RGB, counts))
    with pytest.raises(cs.CoversetError, match="from 3000 to 3000, but the model takes 0 to 1"):
        cs.infer(cs.Model(BandMeans(), value_range=(0, 1)), counts)
    assert means(cs.Model(BandMeans(), value_range=(0, 1), scale=10_000), counts) == pytest.approx(0.3)
    assert len(calibration.predict(cs.infer(RGB, np.ones((1, 3, 8, 8), dtype=np.uint8)))) == 1


def test_nodata_is_filled_and_said_and_an_empty_tile_gets_no_row(tmp_path):
    values = np.full((3, 8, 8), 500, dtype=np.int16)
    values[:, :2] = -9999
    write_raster(tmp_path / "a.tif", values, nodata=-9999)
    write_raster(tmp_path / "b.tif", np.where(values < 0, np.nan, values).astype(np.float32))
    write_raster(tmp_path / "c.tif", np.zeros_like(values), nodata=0)
    with pytest.warns(cs.CoversetWarning, match="nodata|no valid pixels: c.tif"):
        outputs = cs.infer(RGB, tmp_path)
    assert outputs.logits.tolist() == [[500] * 3] * 2
    assert (list(outputs.signals["nodata"]), outputs.skipped) == ([0.25, 0.25], {"c.tif": "no valid pixels"})


def test_a_header_that_claims_billions_of_pixels(tmp_path):
    ORANGE.save(tmp_path / "huge.png")
    content = bytearray((tmp_path / "huge.png").read_bytes())
    content[16:24] = struct.pack(">II", 90_000, 90_000)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    (tmp_path / "huge.png").write_bytes(content)
    import rasterio

    options = {"dtype": "uint8", "sparse_ok": True, "tiled": True, "transform": rasterio.Affine.scale(2)}
    rasterio.open(tmp_path / "huge.tif", "w", "GTiff", 60_000, 60_000, 3, **options).close()
    for name in ("huge.png", "huge.tif"):
        with pytest.raises(cs.CoversetError, match="limit"):
            cs.infer(RGB, tmp_path / name)


def test_a_manifest_gives_labels_and_groups(tmp_path):
    write_folder(tmp_path, *tiles(2))
    (tmp_path / "list.csv").write_text(
        "Path;Label;Group\nRiver\\1.png;sand;north\nForest/0.png;River;south\n"
    )
    outputs = cs.infer(RGB, tmp_path / "list.csv")
    assert (list(outputs.labels), list(outputs.groups)) == ([0, 2], ["north", "south"])


def test_a_large_jpeg_is_decoded_smaller_to_nearly_the_same_input(tmp_path):
    image = Image.fromarray(tiles(1)[0][0].transpose(1, 2, 0)).resize((900, 600), Image.BICUBIC)
    image.save(tmp_path / "large.jpg", quality=95)
    model = cs.Model(torch.nn.Flatten(), size=32)
    outputs = cs.infer(model, tmp_path)
    assert outputs.image_record.size == (600, 900)
    assert outputs.logits == pytest.approx(means(model, [Image.open(tmp_path / "large.jpg")]), abs=0.02)
