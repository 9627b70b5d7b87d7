import io
from types import SimpleNamespace

import numpy as np
import pytest
from helpers import tiles
from image_files import write_folder
from PIL import Image
from raster_files import read_all
from torch.utils.data import ConcatDataset, Subset
from torchvision.datasets import ImageFolder

import coverset as cs
from coverset.core.classes import Classes
from coverset.data.sources import open_source

CLASSES = Classes(["c", "b", "a"])
IMAGES = tiles(3)[0]


def dataset_of(root, names, **options):
    return ImageFolder(write_folder(root, IMAGES[: len(names)], list(names)), **options)


def labels_of(dataset, classes=CLASSES, **options):
    return "".join(classes[index] for index in open_source(dataset, **options).labels(classes))


class Wrapper:
    def __init__(self, base, relabel=int):
        self.base = base
        self.relabel = relabel

    def __len__(self):
        return len(self.base)

    def __getitem__(self, index):
        image, label = self.base[index]
        return image, self.relabel(label)


def hugging_face(labels, key="label"):
    rows = type("Rows", (list,), {"features": {key: SimpleNamespace(names=["a", "b"])}})
    return rows({"image": IMAGES[0], key: label} for label in labels)


def test_class_lists_are_found_through_wrappers(tmp_path):
    first = dataset_of(tmp_path / "1", "ab")
    joined = ConcatDataset([first, dataset_of(tmp_path / "2", "bc")])
    assert labels_of(joined) == "abbc"
    assert labels_of(Wrapper(Subset(joined, [3, 0, 2]), float)) == "cab"
    assert labels_of(Subset(hugging_face([0, 1]), [1, 0])) == "ba"
    assert labels_of(hugging_face([1], "fine"), label_column="fine") == "b"


def test_labels_that_no_longer_count_the_class_list_are_refused(tmp_path):
    plain = dataset_of(tmp_path, "abc")
    for renumbered in (
        ImageFolder(tmp_path, target_transform=lambda y: 2 - y),
        Wrapper(plain, lambda y: 2 - y),
    ):
        with pytest.raises(cs.CoversetError, match="other labels than its targets"):
            labels_of(renumbered)
    with pytest.raises(cs.CoversetError, match="the label -1"):
        labels_of(hugging_face([0, -1]))
    with pytest.raises(cs.CoversetError, match="Only some"):
        labels_of(ConcatDataset([plain, [(IMAGES[0], 0)]]))


def test_a_model_without_names_takes_numerals_by_name_and_words_by_position(tmp_path):
    numerals = dataset_of(tmp_path / "1", ["1", "10", "2"])
    assert open_source(numerals).labels(Classes(range(11))).tolist() == [1, 10, 2]
    assert labels_of(dataset_of(tmp_path / "2", "xy"), Classes(range(3))) == "01"


def test_a_dataset_of_splits_has_no_labels(tmp_path):
    with pytest.raises(cs.CoversetError, match="holds the splits"):
        open_source(dataset_of(tmp_path, ["train", "test"])).raw_labels()


def test_a_damaged_item_is_named_and_the_rest_keep_their_labels(tmp_path):
    source = open_source(dataset_of(tmp_path, "abc"))
    (tmp_path / "a" / "0.png").write_bytes(b"broken")
    with pytest.warns(cs.CoversetWarning, match="1 of 3 images: 0"):
        read_all(source)
    assert source.labels(CLASSES)[1:].tolist() == [1, 0]


def test_an_image_may_come_alone_as_pil_or_bytes():
    image = Image.fromarray(IMAGES[0].transpose(1, 2, 0))
    file = io.BytesIO()
    image.save(file, "PNG")
    content = file.getvalue()
    for given in (image, content, bytearray(content), [content], [image]):
        (loaded,) = read_all(given)[1]
        np.testing.assert_array_equal(loaded.values, IMAGES[0])
    with pytest.warns(cs.CoversetWarning, match="2 of 3"):
        read_all([content[:99], content, Image.open(io.BytesIO(content[:99]))])
