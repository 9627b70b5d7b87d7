import pytest

import coverset as cs
from coverset.report.changes import what_changed


def of_bands(bands="rgb", **changes):
    return {f"{statistic} of band {band}": change for statistic, change in changes.items() for band in bands}


@pytest.mark.parametrize(
    ("moved", "words"),
    [
        (of_bands(brightness=-2, contrast=-2.2, detail=-1.5), "the images are darker"),
        (of_bands(brightness=2, contrast=-1.5, detail=-1.5), "the images are brighter and lower in contrast"),
        (of_bands(contrast=-1, detail=-1.5), "the images are lower in contrast"),
        (of_bands("r", brightness=1), "the images are brighter in band r"),
        ({"share of nodata": 3, **of_bands(detail=-1)}, "the images have more nodata"),
        ({"confidence": -1, "class mix": 0.2}, "the model is less sure of the images"),
        ({"class mix": 0.4}, "the model predicts another mix of classes"),
    ],
)
def test_each_change_is_said_once(moved, words):
    assert what_changed(cs.Shift(cs.Verdict.SHIFT, moved=moved, bands=3)) == words


@pytest.mark.parametrize(
    ("change", "sharpness", "words"), [(-1, 0.6, "blurrier"), (1, 1.8, "noisier or sharper")]
)
def test_detail_that_outran_the_contrast_is_what_is_said(change, sharpness, words):
    shift = cs.Shift(moved=of_bands(contrast=2 * change, detail=change), bands=3, sharpness=sharpness)
    assert what_changed(shift) == f"the images are {words}"


def test_darkness_does_not_explain_a_blur():
    shift = cs.Shift(moved=of_bands(brightness=-1, contrast=-1, detail=-1), bands=3, sharpness=0.5)
    assert what_changed(shift) == "the images are darker and blurrier"
