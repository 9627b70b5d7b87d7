"""Match the labels of points and polygons to classes: by name, or by a code beside it, and never by position."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from coverset.core.class_names import folded, whole_number
from coverset.core.classes import Classes
from coverset.core.tables.columns import Column, Table


@dataclass(frozen=True)
class LabelNames:
    """`pairs` holds each label with what a second column calls it: the code for a name, or the name for a code."""

    pairs: dict[str, str]

    @classmethod
    def of(cls, table: Table, labels: Column) -> LabelNames:
        """There are pairs if just one column gives them."""
        found = [pairs for column in table.columns if (pairs := _pairs(labels, column))]
        return cls(found[0] if len(found) == 1 else {})

    def _other(self) -> dict[str, str]:
        return {folded(one): other for pair in self.pairs.items() for one, other in (pair, pair[::-1])}

    def spelt_for(self, classes: Classes, labels: Sequence[str]) -> list[str]:
        """A name goes before its code, since two files may well code their classes differently."""
        others = self._other()
        only_codes = len(classes.by_number) == len(classes) and not classes.aliases
        spelt = {}
        for label in set(labels):
            other = others.get(folded(label), label)
            takes_other = only_codes if whole_number(label) is None else classes.find(other) is not None
            spelt[label] = other if takes_other else label
        return [spelt[label] for label in labels]

    def indices(self, classes: Classes, labels: Sequence[str]) -> np.ndarray:
        """The labels' classes. Only classes that have no names are counted from 0."""
        texts = self.spelt_for(classes, labels)
        return classes.encode(texts, len(texts)) if classes.named else classes.encode_texts(texts)

    def added_to(self, classes: Classes) -> Classes:
        """The classes with their codes, or with their names if they are codes, where the pairs give all."""
        others = self._other()
        if classes.aliases or not all(folded(name) in others for name in classes):
            return classes
        return Classes(classes, [[others[folded(name)]] for name in classes], classes.numbered)


def _pairs(labels: Column, column: Column) -> dict[str, str]:
    if column.is_numeric == labels.is_numeric:
        return {}
    typed = sorted({pair for pair in zip(labels.texts(), column.texts(), strict=True) if pair[0]})
    pairs = {(folded(label), folded(other)): (label, other) for label, other in typed}
    own = {label for label, _ in pairs}
    others = {other for _, other in pairs}
    codes = [pair[0 if labels.is_numeric else 1] for pair in pairs.values()]
    # With one feature for each class, their ids would pair with the labels too.
    one_to_one = len(pairs) == len(own) == len(others) < labels.length and "" not in others
    return dict(pairs.values()) if one_to_one and None not in map(whole_number, codes) else {}
