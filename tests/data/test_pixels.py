import numpy as np
import pytest
from helpers import classified, softmax
from raster_files import tagged

import coverset as cs
from coverset.data.pixels import pixel_blocks
from coverset.data.raster_files import open_scene

NAMES = ["Forest", "River", "Sand"]
LOGITS, LABELS = classified(400, 3)
SHARES = softmax(LOGITS)


def as_bands(rows, dtype="float32"):
    return np.asarray(rows).T.reshape(-1, 20, 20).astype(dtype)


@pytest.fixture
def read(tmp_path):
    """Read a raster of these bands, beside one of these codes."""

    def run(bands, names=None, tags=None, codes=None, **options):
        truth = tagged(tmp_path / "truth.tif", as_bands(LABELS, "uint8") if codes is None else codes)
        return cs.read_pixels(tagged(tmp_path / "p.tif", bands, names, **tags or {}), truth, **options)

    return run


@pytest.mark.parametrize(
    ("bands", "tags"),
    [
        (as_bands(SHARES), {}),
        (as_bands(100 * SHARES), {}),
        (as_bands(np.rint(100 * SHARES), "uint8"), {"nodata": 0}),
        (as_bands(np.rint(255 * SHARES), "uint8"), {"nodata": 255}),
        (as_bands(255 * SHARES, "uint8"), {"scale": 1 / 255}),
        (as_bands(1000 * SHARES + 500, "int16"), {"scale": 1e-3, "offset": -0.5}),
    ],
)
def test_probabilities_as_they_are_stored(read, bands, tags):
    outputs = read(bands, tags=tags)
    assert outputs.kind == "probabilities" and outputs.labels.tolist() == LABELS.tolist()
    assert outputs.logits == pytest.approx(SHARES, abs=0.012)


IMAGE = np.random.default_rng(0).uniform(0.02, 0.6, (400, 3))


@pytest.mark.parametrize(
    "bands",
    [
        as_bands(IMAGE),
        as_bands(10_000 * IMAGE, "uint16"),
        as_bands(255 * IMAGE, "uint8"),
        as_bands(-30 * IMAGE),
        as_bands(100 * IMAGE[:, 0]),
    ],
)
def test_an_image_is_never_taken_for_outputs(read, bands):
    with pytest.raises(
        cs.CoversetError, match=r'p\.tif: it is no raster of class probabilities.*kind="logits"'
    ):
        read(bands)


def test_logits_are_read_on_the_users_word(read):
    outputs = read(as_bands(100 * LOGITS, "int16"), tags={"scale": 0.01}, kind="logits")
    assert outputs.kind == "logits" and outputs.logits == pytest.approx(LOGITS, abs=0.011)


def test_a_probability_of_zero_in_one_band_is_a_value(read):
    certain = LABELS % 2
    assert read(as_bands(certain), codes=as_bands(certain)).logits[:, 0].tolist() == certain.tolist()


def test_one_band_may_be_of_either_class(read):
    codes = as_bands(LABELS > 0)
    sets = [
        cs.calibrate(outputs).predict(outputs).mask
        for outputs in (
            read(as_bands(SHARES[:, 0]), ["Forest"], codes=codes, classes=["Forest", "Other"]),
            read(as_bands(1 - SHARES[:, 0]), ["Other"], codes=codes, classes=["Forest", "Other"]),
        )
    ]
    assert (sets[0] == sets[1]).mean() > 0.99 and sets[0].sum(axis=1).mean() < 1.5


@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
def test_alpha_is_a_mask_and_no_class(read, dtype):
    bands = as_bands(np.c_[np.rint(100 * SHARES), 255 * (np.arange(400) >= 40)], dtype)
    outputs = read(bands, tags={"colours": "red green blue alpha"}, classes=NAMES)
    assert outputs.logits == pytest.approx(SHARES[40:], abs=0.012)


def test_a_fourth_class_of_eight_bits_is_no_alpha(read):
    assert read(as_bands(np.c_[np.rint(100 * SHARES), np.zeros(400)], "uint8")).logits.shape == (400, 4)


def test_nodata_is_left_out_of_both_rasters_unless_it_is_a_class(read):
    shares = SHARES.copy()
    shares[:10, 1] = -9999
    codes = as_bands(np.where(np.arange(400) < 390, LABELS, -9999))
    assert read(as_bands(shares), codes=codes, nodata=-9999).labels.tolist() == LABELS[10:390].tolist()
    with pytest.raises(cs.CoversetError, match="also a class"):
        read(as_bands(SHARES), nodata=0)


@pytest.mark.parametrize(
    "listing",
    [
        "<CategoryNames><Category/><Category>sand</Category><Category>River</Category><Category>Forest</Category>"
        "</CategoryNames>",
        '<GDALRasterAttributeTable><FieldDefn index="0"><Name>Value</Name><Type>0</Type><Usage>5</Usage></FieldDefn>'
        '<FieldDefn index="1"><Name>Cover</Name><Type>2</Type><Usage>2</Usage></FieldDefn>'
        '<Row index="0"><F>3</F><F>Forest</F></Row><Row index="1"><F>1</F><F>Sand</F></Row>'
        '<Row index="2"><F>2</F><F>River</F></Row></GDALRasterAttributeTable>',
    ],
)
def test_a_label_raster_that_names_its_codes_is_matched_by_name(tmp_path, listing):
    truth = tagged(tmp_path / "truth.tif", as_bands(3 - LABELS, "uint8"))
    side_file = f'<PAMDataset><PAMRasterBand band="1">{listing}</PAMRasterBand></PAMDataset>'
    (tmp_path / "truth.tif.aux.xml").write_text(side_file)
    outputs = cs.read_pixels(tagged(tmp_path / "p.tif", as_bands(SHARES), NAMES), truth)
    assert outputs.labels.tolist() == LABELS.tolist()


def test_bands_are_matched_to_classes_by_name(read):
    outputs = read(as_bands(SHARES[:, [2, 0, 1]]), ["sand", "forest", "river"], classes=NAMES)
    assert outputs.classes == tuple(NAMES) and outputs.logits == pytest.approx(SHARES)
    with pytest.raises(cs.CoversetError, match=r"p\.tif: The classes differ"):
        read(as_bands(SHARES), ["Forest", "River", "Snow"], classes=NAMES)


def test_codes_remember_the_names_of_their_bands(read, tmp_path):
    outputs = read(as_bands(SHARES), NAMES, codes=as_bands(10 * LABELS + 10), classes=[10, 20, 30])
    cs.save(cs.calibrate(outputs), tmp_path / "a.cal")
    with open_scene(tagged(tmp_path / "new.tif", as_bands(SHARES[:, ::-1]), NAMES[::-1])) as raster:
        (block,) = pixel_blocks(raster, classes=cs.load(tmp_path / "a.cal").classes)
    assert block.outputs.logits == pytest.approx(SHARES)


def test_a_raster_that_is_cut_short_is_named(tmp_path):
    path = tagged(tmp_path / "cut.tif", np.tile(as_bands(SHARES), (9, 9)))
    path.write_bytes(path.read_bytes()[:50_000])
    with pytest.raises(cs.CoversetError, match=r"cut\.tif"), open_scene(path) as raster:
        list(pixel_blocks(raster))


@pytest.mark.parametrize(
    ("factor", "dtype", "tags"),
    [(1, "uint8", {}), (1, "uint8", {"scale": 0.01}), (100, "int16", {"scale": 1e-4})],
)
def test_rounded_percentages_keep_the_very_values_of_a_table(read, factor, dtype, tags):
    percentages = np.rint(100 * softmax(classified(400, 10)[0]))
    assert len(set(percentages.sum(axis=1))) > 2
    outputs = read(as_bands(factor * percentages, dtype), tags=tags)
    assert np.array_equal(outputs.logits, (percentages / 100).astype(np.float32))


def test_a_pixel_whose_sum_was_spoilt_is_divided_by_it(read):
    percentages = np.rint(100 * SHARES)
    percentages[7] = [40, 10, 0]
    assert read(as_bands(percentages, "uint8")).logits[7] == pytest.approx([0.8, 0.2, 0])
