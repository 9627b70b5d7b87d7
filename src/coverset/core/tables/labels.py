"""Labels as a table holds them."""

from collections.abc import Sequence

import numpy as np

from coverset.core.classes import Classes
from coverset.core.errors import CoversetError
from coverset.core.tables.cells import unescaped


def encode_text_labels(classes: Classes, labels: Sequence[str] | np.ndarray) -> np.ndarray:
    """Labels from a table as indices (n,), or as a mask (n, classes) if any image has several.

    Args:
        classes: the model's classes.
        labels: class names, indices from 0, or True and False. Several are joined by "|".

    Raises:
        CoversetError: a label is blank, or is of no class.
    """
    texts = labels.tolist() if isinstance(labels, np.ndarray) else list(labels)
    distinct = set(texts)
    if any(text.startswith("'") and classes.find(text) is None for text in distinct):
        texts = list(map(unescaped, texts))
    if any("|" in text and classes.find(text) is None for text in distinct):
        return _encode_several(classes, texts, distinct)
    if "" in distinct:
        raise CoversetError(f"The label in data row {texts.index('') + 1} is blank. Fill it in.")
    return classes.encode_texts(texts)


def _encode_several(classes: Classes, texts: list[str], distinct: set[str]) -> np.ndarray:
    rows = [text.split("|") for text in distinct]
    if all(len(row) == len(classes) and set(row) <= {"0", "1"} for row in rows):  # a list of 0 and 1 an image
        return np.array([text.split("|") for text in texts]) == "1"
    return classes.encode_many(texts, len(texts))
