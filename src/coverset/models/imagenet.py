"""ImageNet's class names and subsets, from the lists that timm ships."""

from collections import Counter
from importlib.resources import files

from timm.data import ImageNetInfo

from coverset.core.classes import Classes

SUBSETS = ("imagenet-r", "imagenet-a")


def imagenet_classes(dataset: str = "imagenet-1k") -> Classes:
    """The classes under their common names. Wnids and their other names match too."""
    info = ImageNetInfo(dataset)
    descriptions = {wnid: info.label_name_to_description(wnid) for wnid in info.label_names()}
    common = {wnid: description.split(",")[0] for wnid, description in descriptions.items()}
    uses = Counter(name.casefold() for name in common.values())
    names = [name if uses[name.casefold()] == 1 else f"{name} ({wnid})" for wnid, name in common.items()]
    return Classes(names, [[wnid, text, *text.split(", ")] for wnid, text in descriptions.items()])


def subset_wnids(subset: str) -> list[str]:
    """The classes of one of `SUBSETS`."""
    return (files("timm.data") / f"_info/{subset.replace('-', '_')}_synsets.txt").read_text().split()
