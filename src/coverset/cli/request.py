"""What predict, evaluate and monitor share: a calibration, new data, and the sets that they give."""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

import coverset as cs
from coverset.cli import jobs
from coverset.cli.options import refuse_unused

RASTERS = (".tif", ".tiff", ".vrt")


@dataclass
class Request:
    """The fields are the commands' options."""

    calibration: Path
    data: Path
    output: Path | None = None
    labels: Path | None = None
    adapt: str | None = None
    adapt_model: bool = False
    score: str | None = None
    model: str | None = None
    vae: str | None = None
    image_bands: str | None = None
    window: int | None = None
    stride: int | None = None
    device: str | None = None
    seed: int | None = None
    id_prefix: str | None = None
    labelled: bool = False

    @classmethod
    def of(cls, options: dict[str, Any], **more: Any) -> "Request":
        return cls(
            **{field.name: options[field.name] for field in fields(cls) if field.name in options} | more
        )

    def _refuse(self, reason: str, *names: str) -> None:
        refuse_unused(
            reason,
            **{name: getattr(self, name) for name in names if getattr(self, name) not in (False, "none")},
        )

    @cached_property
    def loaded(self) -> Any:
        return jobs.load_calibration(self.calibration, self.score)

    @property
    def plain(self) -> Any:
        return getattr(self.loaded, "plain", self.loaded)

    @property
    def wants_map(self) -> bool:
        return self.output is not None and self.output.suffix.lower() in RASTERS[:2]

    @property
    def of_pixels(self) -> bool:
        """Whether the data is a raster of class probabilities, and not an image."""
        return self.data.suffix.lower() in RASTERS and self.plain.model is None and self.model is None

    @cached_property
    def scene(self) -> "cs.Scene | None":
        """The data as windows, if it is a raster that is to be mapped or is far larger than the tiles were."""
        if self.data.suffix.lower() not in RASTERS or self.data.is_dir():
            self._refuse("unless the data is one GeoTIFF or VRT", "window", "stride")
            if self.wants_map:
                raise cs.CoversetError(
                    f"A map is made of one GeoTIFF or VRT, and {self.data} is neither. Write a .csv."
                )
            return None
        from coverset.data.scenes import open_scene

        window = self.window or (self.plain.image_record and self.plain.image_record.size)
        with open_scene(self.data) as raster:
            large = window and min(raster.shape) >= 2 * max(window if isinstance(window, tuple) else [window])
            if not (large or self.wants_map or self.window or self.stride or raster.driver == "VRT"):
                return None
        if window is None:
            raise cs.CoversetError(
                f"{self.calibration} does not know the size of its tiles. Give it with --window."
            )
        return cs.Scene(self.data, window, self.stride)

    def _saved(self) -> cs.Outputs | None:
        from coverset.storage.outputs import saved_outputs

        if self.labels:
            classes = self.plain.classes
            outputs = cs.read_pixels(self.data, self.labels, classes=classes if classes.named else None)
        else:
            outputs = None if self.scene else saved_outputs(self.data, self.plain.classes)  # type: ignore[assignment]
        if outputs is not None:
            self.refuse_image_options()
        return outputs

    def refuse_image_options(self) -> None:
        self._refuse(
            "on saved outputs", "model", "vae", "image_bands", "device", "adapt_model", "window", "stride"
        )

    @cached_property
    def _network_and_images(self) -> tuple[Any, Any]:
        network = jobs.reload(self.plain.model, "classifier", self.model, self.calibration, self.device)
        return network, jobs.open_images(self.scene or self.data, network, self.labelled)

    def outputs(self, journal: Any = None, calibration: Any = None) -> cs.Outputs:
        if (outputs := self._saved()) is None:
            network, images = self._network_and_images
            if (record := getattr(self.plain, "vae", None)) is None:
                self._refuse("on a calibration that was made without a VAE", "vae")
            if self.adapt_model:
                outputs = cs.adapt_model(calibration, network, images, image_bands=self.image_bands)
            elif self.adapt == "eacp":
                tuned = cs.minimise_entropy(network, images, image_bands=self.image_bands)
                outputs = cs.infer(tuned, images, image_bands=self.image_bands)
            else:
                vae = jobs.reload(record, "vae", self.vae, self.calibration, self.device) if record else None
                outputs = cs.infer(network, images, vae=vae, image_bands=self.image_bands, journal=journal)
        if self.labelled and outputs.labels is None:
            raise cs.CoversetError(outputs.why_unlabelled or f"{self.data} has no labels.")
        return outputs

    def _method(self) -> str:
        """The adapter that was asked for. By default "auto", wherever that can be used."""
        from coverset.core.adaptation import adapter_of

        if not isinstance(self.loaded, cs.Calibration):
            self._refuse("here: adapting would void this guarantee", "adapt", "adapt_model")
            return "none"
        if self.adapt_model and self.adapt not in (None, "auto"):
            raise cs.CoversetError("--adapt-model works with the default adapter. Leave --adapt out.")
        if self.adapt is None and not self.adapt_model:
            # Pixels are mapped block by block, and a calibration that was saved adapted stays as it is.
            fixed = self.loaded.adaptation or self.loaded.weights is not None or self.of_pixels
            fixed = fixed or self.loaded.score.name == "naive"
            return "none" if fixed else "auto"
        if self.adapt != "none":
            adapter_of(self.adapt or "auto").check(self.loaded)
        return self.adapt or "auto"

    def sets(
        self, alphas: list[float], journal: Any = None
    ) -> list[tuple[cs.PredictionSets, dict[str, Any]]]:
        """The sets at each alpha, or at the calibration's own, with figures on how they were made."""
        calibrations, method = (
            [self.loaded.with_alpha(alpha) for alpha in alphas] or [self.loaded],
            self._method(),
        )
        if self.loaded is not self.plain:
            self._refuse("on a certificate", "vae")
            if self._saved() is not None:
                raise cs.CoversetError(
                    f"Certified sets need the images, but {self.data} holds saved outputs."
                )
            network, images = self._network_and_images
            options = {
                "image_bands": self.image_bands,
                "seed": self.seed,
                "journal": journal if len(alphas) < 2 else None,
            }
            voted = [certificate.predict(network, images, **options) for certificate in calibrations]
            return [(sets, {"mean_passes": float(sets.passes.sum() / max(1, len(sets)))}) for sets in voted]
        self._refuse("without a certificate", "seed")
        outputs, results = self.outputs(journal, calibrations[0]), []
        for calibration in calibrations:
            figures: dict[str, Any] = {}
            if method != "none" and len(outputs):
                calibration = calibration.adapt(outputs, method=method)
                figures["adaptation"] = {"method": method, **calibration.adaptation.diagnostics}
            if self.adapt_model:
                figures["model_adapted"] = bool(outputs.model and outputs.model.tuned_by)
            results.append((calibration.predict(outputs), figures))
        return results

    def write_report(self, sets: cs.PredictionSets, path: Path) -> None:
        network, images = vars(self).get("_network_and_images", (None, None))  # saved outputs opened neither
        if self.id_prefix:  # the images know their ids without it
            sets = replace(sets, given_ids=np.array([name.removeprefix(self.id_prefix) for name in sets.ids]))
        cs.write_report(
            sets,
            path,
            images=images,
            model=network if isinstance(sets.calibration, cs.Certificate) else None,
            image_bands=self.image_bands,
        )
