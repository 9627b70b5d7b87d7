import os
import sys

import pytest
from PIL import Image
from raster_files import levels, read_all

import coverset as cs
from coverset.core.classes import Classes
from coverset.data.sources import open_source

VEHICLES = Classes(["truck", "train", "bus"])
RED = Image.new("RGB", (8, 8), "red")


def folder_of(root, *folders):
    for folder in folders:
        (root / folder).mkdir(parents=True)
        RED.save(root / folder / "a.png")
    return open_source(root)


@pytest.mark.parametrize(
    "folders",
    [
        ("train/bus", "test/bus"),
        ("train", "val"),
        ("Validation/bus", "Testing/truck"),
        ("seg_train/bus", "seg_test/bus"),
        ("v2/train2017/bus", "v2/val2017/bus"),
        ("bus/train", "bus/test", "truck/train"),
    ],
)
def test_splits_are_no_labels_but_their_images_are_read(tmp_path, folders):
    source = folder_of(tmp_path, *folders)
    for labels in (source.raw_labels, lambda: source.labels(VEHICLES)):
        with pytest.raises(cs.CoversetError, match="holds the splits"):
            labels()
    assert len(read_all(source)[1]) == len(folders)


def test_a_training_split_is_refused_beside_any_other_folder(tmp_path):
    with pytest.raises(cs.CoversetError, match="training split beside"):
        folder_of(tmp_path, "train/bus", "later/bus").labels(VEHICLES)


@pytest.mark.parametrize(
    "folders",
    [
        ("bus", "train", "truck"),
        ("val/bus", "val/train", "val/truck"),
        ("train/bus", "train/train", "train/truck"),
        ("bus/day", "train/day", "truck/night"),
    ],
)
def test_a_class_may_be_called_train(tmp_path, folders):
    assert folder_of(tmp_path, *folders).labels(VEHICLES).tolist() == [2, 1, 0]


def test_numbered_folders_name_numbered_classes_and_no_others(tmp_path):
    source = folder_of(tmp_path, "10", "2", "0")
    assert source.labels(Classes(range(11))).tolist() == [0, 2, 10]
    with pytest.raises(cs.CoversetError, match="in a table"):
        source.labels(Classes(list("abcdefghijk")))


def test_every_picture_is_read_or_named(tmp_path):
    for name in ("a.ppm", "b.jp2"):
        RED.save(tmp_path / name)
    RED.save(tmp_path / "c.tif", "PNG")
    RED.save(tmp_path / "d.jpg", "TIFF")
    for name in ("e.HEIC", "f.cr2", "notes.txt"):
        (tmp_path / name).write_bytes(bytes(99))
    with pytest.warns(cs.CoversetWarning, match="2 of 6"):
        reader, images = read_all(tmp_path)
    assert list(reader.skipped) == ["e.HEIC", "f.cr2"]
    assert [image.values[:, 0, 0].tolist() for image in images] == [[255, 0, 0]] * 4


def test_a_deep_ppm_keeps_its_depth():
    assert levels(b"P6 1 1 65535\n\x00\x01\x01\x00\xff\xff") == [1, 256, 65_535]


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_a_latin_1_name_gets_an_id_that_a_manifest_can_list(tmp_path, suffix):
    RED.save(tmp_path / f"a.{suffix}")
    file = (tmp_path / f"a.{suffix}").rename(tmp_path / os.fsdecode(b"caf\xe9 100%25." + suffix.encode()))
    (name,) = open_source(tmp_path).ids
    assert name == f"caf%E9 100%25.{suffix}"
    manifest = tmp_path / "list.csv"
    manifest.write_text(f"path,label\n{name},bus\n")
    assert levels(tmp_path) == levels(manifest) == [1, 0, 0]
    assert open_source(manifest).files() == [manifest, file]


def test_a_manifest_takes_its_columns_by_option(tmp_path):
    folder_of(tmp_path, "x")
    (tmp_path / "list.csv").write_text("photo,label,checked\nx/a.png,bus,truck\n")
    source = open_source(tmp_path / "list.csv", id_column="photo", label_column="checked")
    assert source.labels(VEHICLES).tolist() == [0]
    with pytest.raises(cs.CoversetError, match="`label_column=` would have no effect"):
        open_source(tmp_path, label_column="checked")
