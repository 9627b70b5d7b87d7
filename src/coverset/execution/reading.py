"""Read a source's images for one model, and keep a record of what they were like and what went wrong."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from coverset.core.errors import CoversetError, listing, naming, warn
from coverset.core.image_record import ImageRecord
from coverset.core.sets import NO_DATA
from coverset.core.steps import Steps
from coverset.data.pictures import Picture, UnreadableError, Wanted
from coverset.data.selection import Selection, select_bands
from coverset.data.source import Source
from coverset.execution.loading import Loaded, Loader
from coverset.execution.model_range import check_all_fit, check_one_fits, warn_if_normalised
from coverset.execution.survey import Survey

__all__ = ["Loaded", "Reader"]

# A job is refused at once if this many first images do not fit the model or the calibration.
_PROBES = 16


class Reader:
    """Reads a source for one model and one job. Threads may read different images at once.

    Args:
        source: the images. If it is `expecting` a calibration's record, they are read as those were.
        preprocessing: the model's bands and units.
        likely_bands: the number of bands that the model seems to take.
        digests: has no effect, as every image gets its digest.
        enough: if given, photos may be decoded smaller, down to this side.
    """

    def __init__(
        self,
        source: Source,
        preprocessing: Steps,
        likely_bands: int | None,
        *,
        enough: int | None = None,
    ) -> None:
        self.source = source.for_job()
        self._steps = preprocessing
        self._likely_bands = likely_bands
        self._given_bands = source.description.image_bands
        self._expected = source.description.expected
        self._bands = preprocessing.bands or (self._expected.bands if self._expected else None)
        self._wanted = self._what_is_wanted(enough)
        self._loader = Loader(source, preprocessing)
        self._survey = Survey(source.ids)
        self._skipped: dict[int, str] = {}
        self._first: Loaded | None = None
        self._started = False
        self._checked = 0

    def _what_is_wanted(self, enough: int | None) -> Wanted:
        if self._given_bands:
            return Wanted(len(self._given_bands), named=True, enough=enough)
        count = self._likely_bands or (len(self._bands) if self._bands else None)
        return Wanted(count, named="alpha" in (self._bands or ()), enough=enough)

    @property
    def first(self) -> Loaded | None:
        """The first image that can be used. Asking for it also checks what the first images can show."""
        if not self._started:
            self._first = next(self._usable(range(len(self.source))), None)
            if self._first:
                self._check_early(self._first)
            self._started = True
        return self._first

    @property
    def found_bands(self) -> tuple[str, ...] | None:
        """The names of the bands that the model gets, in that order, if all have names."""
        names = self.first.storage.bands if self.first else ()
        return names if names and all(names) else None

    @property
    def skipped(self) -> dict[str, str]:
        """The images so far that could not be used, with the reason for each."""
        return {self.source.ids[index]: reason for index, reason in sorted(self._skipped.items())}

    @property
    def value_range(self) -> tuple[float, float] | None:
        return self._survey.value_range

    @property
    def image_record(self) -> ImageRecord | None:
        """What the images so far were like. None before the first."""
        record = self._survey.record
        scene = self.source.scene_record
        if record is None or scene is None:
            return record
        if scene.per_pixel:  # the size of its blocks means nothing
            return replace(record, scene=scene, size=None, tiled=False)
        return replace(record, scene=scene)

    def notes(self, chunk: Sequence[int]) -> dict[str, Any]:
        """What reading `chunk` added to the record, as plain values for `restore`."""
        skipped = [(index, self._skipped[index]) for index in chunk if index in self._skipped]
        return {"skipped": skipped, "survey": self._survey.notes(chunk)}

    def restore(self, chunk: Sequence[int], notes: dict[str, Any]) -> None:
        """Add what was read by another process, or in an earlier run."""
        self._skipped.update(notes["skipped"])
        self._survey.restore(chunk, notes["survey"])

    def read(self, indices: Sequence[int]) -> Iterator[Loaded]:
        """The images that can be used, one at a time, so that a caller may shrink each before the next."""
        if self.first:
            yield from self._usable(indices)

    def _usable(self, indices: Iterable[int]) -> Iterator[Loaded]:
        for index in indices:
            if index in self._skipped:
                continue
            try:
                image = self._first if self._first and index == self._first.index else self._load(index)
            except UnreadableError as error:
                self._skipped[index] = str(error)
                continue
            self._survey.add(index, image.facts, image.storage)
            yield image

    def _load(self, index: int) -> Loaded:
        try:
            picture = self.source.read(index, self._wanted)
            image = self._loader.load(index, picture, self._select(picture))
            check_one_fits(self._steps, image)
            if self._expected:
                self._expected.check_layout(picture.names, image.storage.named_as)
            if self._expected and picture.resolution:
                self._expected.check_resolution(picture.resolution)
        except CoversetError as error:
            raise CoversetError(f"{self.source.name_of(index)}: {error}") from None
        return image

    def _select(self, picture: Picture) -> Selection:
        # A model that names no bands gets them as the calibration's images had them, or else as the first has.
        names = self._bands or (self._first.storage.bands if self._first else None)
        count = len(names) if names else self._steps.band_count
        if count is None and picture.photo:
            count = self._likely_bands
        given = self._given_bands
        if given is None and self._expected and picture.names == self._expected.file_bands:
            given = (
                self._expected.named_as
            )  # files like the calibration's keep the names that those were given
        return select_bands(picture, names, count, given)

    def _check_early(self, first: Loaded) -> None:
        """Refuse now what `finish` would refuse after the long work. One image alone may be an odd one."""
        try:
            self._check_so_far()
        except CoversetError:
            for _ in itertools.islice(self._usable(range(first.index, len(self.source))), _PROBES):
                pass
            with naming(self.source.name_of(first.index)):
                self._check_so_far()

    def _check_so_far(self) -> None:
        count = self._survey.count
        if count == self._checked:
            return
        check_all_fit(self._steps, self._survey)
        if self._expected and (record := self.image_record):
            # The values are left to the caller, since a certificate allows for a fault in them.
            self._expected.check_like(replace(record, value_range=None))
        self._checked = count

    def finish(self, nodata: np.ndarray) -> None:
        """Check the job as a whole, and tell the caller of every image that was skipped or filled in.

        Args:
            nodata: each image's share of missing values.
        """
        self.source.close()
        failed = [f"{name} ({why})" for name, why in self.skipped.items() if why != NO_DATA]
        if failed and len(failed) == len(self.source):
            raise CoversetError(f"No image could be read: {listing(failed, 3)}.")
        self._survey.check_one_unit()
        self._check_so_far()
        warn_if_normalised(self._steps, self.value_range)
        if failed:
            warn(f"Could not read {len(failed)} of {len(self.source)} images: {listing(failed)}.")
        self._warn_of_nodata(nodata)
        if self._expected:
            self._warn_if_unlike(self._expected)

    def _warn_of_nodata(self, nodata: np.ndarray) -> None:
        if empty := sorted(index for index, why in self._skipped.items() if why == NO_DATA):
            self.source.warn_of_empty(np.array(empty))
        if nodata.any() and not self.source.per_pixel:
            warn(f"{np.count_nonzero(nodata)} images have nodata, which was filled with each band's mean.")
        if zeros := self._survey.zero_filled:
            warn(
                f"{len(zeros)} images have pixels that are 0 in every band, which were read as values: "
                f"{listing(zeros, 3)}. If 0 stands for nodata, say so with `nodata=0`."
            )

    def _warn_if_unlike(self, expected: ImageRecord) -> None:
        if odd := self._survey.unlike_in_size(expected):
            warn(f"{len(odd)} tiles have another size than the calibration's: {listing(odd, 3)}.")
        if expected.tags is None and (record := self.image_record) and record.tags == "ignored":
            warn(
                "The images' scale and offset tags were not applied, since the calibration is of an earlier "
                "version that read stored values. If its images were stored in another way, calibrate again."
            )
