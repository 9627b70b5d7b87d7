import pytest
from hypothesis import given
from hypothesis import strategies as st

import coverset as cs
from coverset.training.labels import classes_of


@pytest.mark.parametrize(
    ("labels", "names", "indices"),
    [
        (["forest", "River", "Forest", "Forest "], ("Forest", "River"), [0, 1, 0, 0]),
        (["Cafe\u0301", "Caf\u00e9", "Caf\u00e9", "Bar"], ("Bar", "Caf\u00e9"), [1, 1, 1, 0]),
        ([10.0, 2.0, 10], ("2", "10"), [1, 0, 1]),
        (["10.0", "2", "10"], ("2", "10"), [1, 0, 1]),
        (["1.0", "1.5"], ("1.0", "1.5"), [0, 1]),
        (["A-", "A", "007", "7"], ("007", "7", "A", "A-"), [3, 2, 0, 1]),
    ],
)
def test_spellings_of_one_class_are_one_class(labels, names, indices):
    classes, found = classes_of(labels)
    assert (classes, found.tolist()) == (names, indices)
    assert classes.numbered == (not isinstance(labels[0], str))


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ([1, 0.5], "row 1 has 0.5"),
        ([1, float("nan")], "row 1"),
        (["a", " "], "row 1"),
        (["a", "a|b"], "row 1"),
        ([[0, 1], [1, 0]], "one label for each image"),
        (["a", "A"], "two classes or more"),
    ],
)
def test_labels_that_are_no_classes_are_refused(labels, message):
    with pytest.raises(cs.CoversetError, match=message):
        classes_of(labels)


@given(st.lists(st.text("aAbB", min_size=1, max_size=2), min_size=1))
def test_each_label_is_found_as_the_class_that_it_was_trained_as(labels):
    classes, indices = classes_of([*labels, "other"])
    assert [classes.find(label) for label in labels] == indices[:-1].tolist()
