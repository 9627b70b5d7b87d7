"""Find one network's weights in what a training framework saved, without running anything in it."""

import argparse
import re
import threading
import zipfile
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors.torch
import torch

from coverset.core.errors import CoversetError, listing
from coverset.models.settings import MissingSettingError

type Tensors = dict[str, torch.Tensor]
# The keys of nested dictionaries that lead to a state dict.
type Place = tuple[str, ...]

# timm's own loader takes these averaged weights before the raw ones. Elsewhere a name proves nothing:
# MMEngine keeps the raw weights under "ema_state_dict".
_TIMM_AVERAGES = (("state_dict_ema",), ("model_ema",))
# Tensors that a training wrapper keeps beside its network, and that no prediction depends on.
_TRAINING_ONLY = re.compile(r"loss|criteri|metric|acc|class_weight|pos_weight", re.IGNORECASE)
_DEEPEST = 3
# torch keeps one list of allowed classes for the whole process.
_ALLOWED_CLASSES = threading.Lock()


@dataclass(frozen=True)
class _Copy:
    """One copy of the network: the names that start with `prefix`, in the state dict at `place`."""

    place: Place
    prefix: str
    tensors: Tensors

    @property
    def key(self) -> str:
        return ".".join((*self.place, self.prefix)).strip(".")

    def equals(self, other: _Copy) -> bool:
        return self.tensors.keys() == other.tensors.keys() and all(
            torch.equal(tensor, other.tensors[name]) for name, tensor in self.tensors.items()
        )


@dataclass(frozen=True)
class Checkpoint:
    """The state dicts in a file, and the options of timm's train.py if that wrote it."""

    path: Path
    state_dicts: dict[Place, Tensors]
    timm_arguments: dict[str, Any]

    def state_dict(self, architecture: str, landmarks: Sequence[str], key: str | None) -> Tensors:
        """The weights of the network that has the tensors `landmarks`, under their own names.

        Args:
            key: where they are, such as "state_dict.model", if the file holds several copies.

        Raises:
            CoversetError: there is no such network, there are several, or it is only a part of the model.
        """
        copies = list(self._copies(landmarks))
        if not copies:
            raise CoversetError(
                f"{self.path} does not fit {architecture}: it lacks {' or '.join(landmarks)}. Check the "
                "architecture's name. For a head of your own, build the model with py:FILE.py:FUNCTION."
            )
        chosen = self._choose(copies, key)
        self._check_whole(chosen, copies)
        return {name: tensor for name, tensor in chosen.tensors.items() if name != "n_averaged"}

    def _copies(self, landmarks: Sequence[str]) -> Iterator[_Copy]:
        for place, state in self.state_dicts.items():
            ends = (name for name in state if f".{name}".endswith(f".{landmarks[0]}"))
            for prefix in (name.removesuffix(landmarks[0]) for name in ends):
                if all(prefix + landmark in state for landmark in landmarks):
                    names = [name for name in state if name.startswith(prefix)]
                    yield _Copy(place, prefix, {name.removeprefix(prefix): state[name] for name in names})

    def _choose(self, copies: list[_Copy], key: str | None) -> _Copy:
        if key is None:
            fitting = [copy for copy in copies if copy.place in _TIMM_AVERAGES] or copies
        else:
            fitting = [copy for copy in copies if f"{copy.key}.".startswith(f"{key}.")]
        if not fitting or not all(fitting[0].equals(other) for other in fitting[1:]):
            raise MissingSettingError(
                f"{self.path} holds weights under {listing(repr(copy.key) for copy in copies)}. "
                'Choose one of those with the setting "checkpoint_key".'
            )
        return fitting[0]

    def _check_whole(self, chosen: _Copy, copies: list[_Copy]) -> None:
        """Refuse a network whose wrapper has layers or a normalisation of its own."""
        prefixes = tuple(copy.prefix for copy in copies if copy.place == chosen.place)
        others = [
            name
            for name, tensor in self.state_dicts[chosen.place].items()
            if not name.startswith(prefixes)
            and tensor.is_floating_point()
            and tensor.numel() > 1
            and not _TRAINING_ONLY.search(name)
        ]
        if others:
            raise CoversetError(
                f"{self.path} holds {listing(others, 3)} beside the network {chosen.prefix.rstrip('.')!r}, so "
                "that is not the whole model. Build the model in a function, and name it as py:FILE.py:FUNCTION."
            )


def read_checkpoint(path: Path) -> Checkpoint:
    """Read a safetensors file, or a torch file weights-only.

    Raises:
        CoversetError: the file is damaged, or holds no state dict.
    """
    try:
        content = safetensors.torch.load_file(path) if path.suffix == ".safetensors" else _load_pickled(path)
    except OSError:
        raise
    except Exception:  # damage can surface as nearly any error of zipfile, pickle or torch
        content = None
    state_dicts = dict(_state_dicts(content, ()))
    if not content or not state_dicts:
        raise CoversetError(f"{path} is damaged, or holds more than tensors. Save module.state_dict() alone.")
    arguments = content.get("args")
    by_timm = isinstance(arguments, argparse.Namespace) and "arch" in content
    return Checkpoint(path, state_dicts, vars(arguments) if by_timm else {})


class _Skipped:
    """Stands in for every class and function that a checkpoint names, such as those of its hyperparameters."""

    def __new__(cls, *arguments: object) -> Any:
        # The weights-only loader puts items only into a few types, and hands any state to `__setstate__`.
        stand_in: Counter[object] = Counter()
        vars(stand_in)["__setstate__"] = lambda state: None
        return stand_in


def _load_pickled(path: Path) -> Any:
    with _ALLOWED_CLASSES:
        zipped = zipfile.is_zipfile(path)  # torch cannot list the classes in its oldest format
        names = torch.serialization.get_unsafe_globals_in_checkpoint(path) if zipped else []
        allowed: list[Any] = [
            (argparse.Namespace if name == "argparse.Namespace" else _Skipped, name) for name in names
        ]
        with torch.serialization.safe_globals(allowed):
            return torch.load(path, map_location="cpu", weights_only=True)


def _state_dicts(content: object, place: Place) -> Iterator[tuple[Place, Tensors]]:
    if not isinstance(content, Mapping) or len(place) > _DEEPEST:
        return
    named = {name: value for name, value in content.items() if isinstance(name, str)}
    tensors = {name: value for name, value in named.items() if isinstance(value, torch.Tensor)}
    if tensors:
        yield place, tensors
    for name, value in named.items():
        yield from _state_dicts(value, (*place, name))
