"""The ways in which people and programs spell one class name."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from itertools import takewhile
from typing import NamedTuple

OUTPUT_WORD = re.compile(r"p|z|logits?|probs?|proba|probability|scores?|outputs?")
_WHOLE_NUMBER = re.compile(r"(-?)0*(\d+?)(?:[.,]0*)?")
_EXPONENT_FORM = re.compile(r"-?\d\.\d+e\+0\d")
_WORD = r"logits?|probs?|proba|probability|probabilities|scores?|conf|confidence|pred|outputs?"
_SUFFIX = re.compile(rf"(?P<name>.+?)[ _.:-]+({_WORD})", re.IGNORECASE)
# One letter and a space or hyphen begins real names, such as P. vivax and P-51.
_PREFIX = re.compile(
    rf"(?:(?:{_WORD}|class)[ _.:-]+|[pz](?:[_:]+|\.(?! ))|(?:{_WORD}|class|[pz])(?=\d+$))(?P<name>.+)",
    re.IGNORECASE,
)
_BRACKETS = re.compile(rf"(?:{_WORD}|pr?) ?[(\[](?P<name>.+)[)\]]", re.IGNORECASE)


def folded(name: str) -> str:
    """A name without what people vary: letter case, accents' encoding, separators and a number's zeros.

    >>> folded("Sea_Lake"), folded("01.0"), folded("1_0")
    ('sealake', '1', '1-0')
    """
    text = unicodedata.normalize("NFKC", name).strip().casefold()
    if text.isalpha():
        return text
    number = _WHOLE_NUMBER.fullmatch(text)
    if number:
        return number[1] + number[2]
    text = re.sub(r"(?<=\S)[\s_-]+", "-", text)
    return re.sub(r"(?<=\D)-|(?<=.)-(?!\d)", "", text)


def whole_number(name: str) -> int | None:
    """The number that a name such as "3", "03" or "3.0" spells, or numpy.savetxt's "3.000e+00"."""
    if name[:1].isalpha():  # a wide table has thousands of names, and most begin so
        return None
    if _EXPONENT_FORM.fullmatch(name):
        return int(float(name)) if float(name).is_integer() else None
    number = _WHOLE_NUMBER.fullmatch(name.strip()) if len(name) < 20 else None
    return int(number[1] + number[2]) if number else None


class Marked(NamedTuple):
    """A header such as p_Forest: the `mark` "p_*" that calls it an output, and the class's `name`."""

    mark: str
    name: str


def split_mark(header: str) -> Marked:
    """The mark is empty if the header has none.

    >>> split_mark("Prob(Forest)"), split_mark("P. vivax")
    (Marked(mark='prob(*)', name='Forest'), Marked(mark='', name='P. vivax'))
    """
    found = _BRACKETS.fullmatch(header) or _PREFIX.fullmatch(header) or _SUFFIX.fullmatch(header)
    if found is None:
        return Marked("", header)
    mark = f"{header[: found.start('name')]}*{header[found.end('name') :]}"
    return Marked(mark.casefold(), found["name"])


def unmarked(headers: Sequence[str]) -> list[str]:
    """The headers without their mark, if all have the same one."""
    if not headers or not split_mark(headers[0]).mark:
        return list(headers)
    marked = [split_mark(header) for header in headers]
    return [each.name for each in marked] if len({each.mark for each in marked}) == 1 else list(headers)


def spellings(headers: Sequence[str]) -> Iterator[list[str]]:
    """The class names that some headers may stand for: as they are, unmarked, and less what all share."""
    yield list(headers)
    yield [split_mark(header).name for header in headers]
    if len(headers) > 1:
        start = _shared_words(headers)
        end = _shared_words([header[::-1] for header in headers])
        yield [header[start:] for header in headers]
        yield [header[: len(header) - end] for header in headers]


def _shared_words(texts: Sequence[str]) -> int:
    """The length of the whole words that all the texts begin with."""
    alike = takewhile(lambda letters: len(set(letters)) == 1, zip(*texts, strict=False))
    shared = "".join(letters[0] for letters in alike)
    return max(shared.rfind(separator) for separator in " _.:/") + 1
