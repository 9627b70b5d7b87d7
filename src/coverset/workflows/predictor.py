"""`Predictor`: from new data of any kind to tested and adapted sets."""

import threading
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import pairwise
from pathlib import Path
from typing import Any, Unpack

import numpy as np
from numpy.typing import ArrayLike

from coverset.certified.certificate import Certificate
from coverset.core.adaptation import Adapter
from coverset.core.calibration import Calibration
from coverset.core.conform import as_outputs
from coverset.core.errors import CoversetError, explaining_imports, naming, refuse_unused
from coverset.core.given import Images, Labels, ModelOutputs
from coverset.core.inputs import as_names, as_weights, by_id
from coverset.core.multilabel import MultiLabelCalibration
from coverset.core.outputs import Outputs
from coverset.core.paths import PathLike
from coverset.core.provenance import ModelRecord
from coverset.core.scores import ScoreFunction
from coverset.core.sets import PredictionSets
from coverset.data.data_arrays import is_data_array
from coverset.data.sources import Source
from coverset.execution.engines import Engine, engine_or_default
from coverset.execution.inference import check_labelled
from coverset.execution.journal import Journal
from coverset.execution.witnessing import Witness
from coverset.models.loading import load_model, reload
from coverset.models.network import Network, check_model
from coverset.models.pixel_classifier import as_network
from coverset.online.identity import fingerprint
from coverset.online.stream import Stream
from coverset.shift.default import Default, Look, examine
from coverset.shift.model_adapter import ModelAdapter
from coverset.storage.archive import load
from coverset.workflows.choices import choose_adapter, refuse_unused_options
from coverset.workflows.inputs import OpenedData, PixelRaster, is_scene, open_data, own_labels
from coverset.workflows.networks import ModelSource, engine_of, network_files, own_score
from coverset.workflows.options import PredictOptions, check_known, given
from coverset.workflows.outputs import needs_a_map, outputs_of

AnyCalibration = Calibration | MultiLabelCalibration | Certificate


class Predictor:
    """A calibration with its model. It does what `coverset predict` does, and threads may share it.

    The model is loaded when the first images come, so saved outputs need no torch.

    Args:
        calibration: a calibration or a certificate, or its file.
        model, vae: by default, those that the calibration names. Give them if they have moved or are code.
        stream: a `Stream`, or the state file of one, whose labels the sets then follow.
        tracker, step, half_life: the method and options of a new stream.
        engine: a `cs.Ray`, or "ray", to run on many machines.
        score: your own score function, if the calibration was made with one.
        device: where the model runs. By default, CUDA if there is one.
        max_error, confidence: as for `cs.calibrate`, in place of the calibration's own.
        defaults: options of `predict` that hold for every call.

    Raises:
        CoversetError: the file is not a calibration, or the stream follows another one.
    """

    def __init__(
        self,
        calibration: AnyCalibration | PathLike,
        *,
        model: ModelSource | None = None,
        vae: ModelSource | None = None,
        stream: Stream | PathLike | None = None,
        tracker: str | None = None,
        step: float | None = None,
        half_life: float | None = None,
        engine: Engine | str | None = None,
        score: ScoreFunction | str | None = None,
        device: str | None = None,
        max_error: float | None = None,
        confidence: float | None = None,
        **defaults: Unpack[PredictOptions],
    ) -> None:
        check_known(defaults, PredictOptions)
        self._path = None if isinstance(calibration, AnyCalibration) else Path(calibration).expanduser()
        self.calibration = _loaded(calibration, score)
        if isinstance(self.calibration, Calibration):
            self.calibration = self.calibration.with_max_error(max_error, confidence)
        else:
            refuse_unused(
                "on a certificate or a multi-label calibration", max_error=max_error, confidence=confidence
            )
        if self.calibration.vae is None:
            refuse_unused("on a calibration that was made without a VAE", vae=vae)
        self._sources = {"classifier": as_network(model), "vae": vae}
        self._networks: dict[str, Network] = {}
        self._lock = threading.Lock()
        self.engine = engine_of(engine)
        self._device = device
        view = self.calibration.witness if isinstance(self.calibration, Calibration) else None
        self._witness = (Witness(view.name, device), view.bands) if view else None
        self._defaults = given(defaults, PredictOptions)
        if stream is None or isinstance(stream, Stream):
            refuse_unused("without the path of a `stream=`", tracker=tracker, step=step, half_life=half_life)
        if isinstance(stream, Stream):
            _check_follows(stream, self.calibration)
        self._stream = stream
        self._streams = stream is not None
        self._new_stream = partial(Stream, self.calibration, method=tracker, step=step, half_life=half_life)

    @property
    def stream(self) -> Stream | None:
        """The stream to feed labels to. Its file is made on first use."""
        with self._lock:
            if self._stream is not None and not isinstance(self._stream, Stream):
                self._stream = self._new_stream(self._stream)
            return self._stream

    @explaining_imports()
    def predict(
        self, data: Images | ModelOutputs, *, alpha: float | None = None, **options: Unpack[PredictOptions]
    ) -> PredictionSets:
        """Sets for new data, tested for a shift and, by default, widened if there is one.

        Args:
            data: a folder, a manifest, a scene, a raster of probabilities or a file of saved outputs; one image
                or a list of them, as paths, bytes or PIL images; an array of images or of outputs; a Dataset.
            alpha: another miss rate than the calibration's.
            options: see `PredictOptions`. They are the options of `coverset predict`.

        Returns:
            The sets. `.shift` says what the test found, and `.guarantees` what each row promises. A scene that is
            an xarray object gives what `map` does.

        Raises:
            CoversetError: the data is not of the calibration's classes, model, bands or units, or an option
                would have no effect on it.
        """
        if is_data_array(data) and not options.get("labels"):
            return self.map(data, alpha=alpha, **options)
        (sets,) = self.sets_of(self.open(data, options), [] if alpha is None else [alpha], options)
        return sets

    @explaining_imports()
    def map(self, scene: Any, *, alpha: float | None = None, **options: Unpack[PredictOptions]) -> Any:
        """A scene's map in memory. `cs.workflows.predict` writes it to a file instead, block by block.

        Args:
            scene: a scene of any kind, or a raster of probabilities.
            alpha, options: as for `predict`.

        Returns:
            An xarray DataArray (band, y, x) with the bands and the tags of a map's file.
        """
        from coverset.workflows.mapping import map_in_memory

        return map_in_memory(self, scene, [] if alpha is None else [alpha], options)[0].array

    def open(self, data: Images | ModelOutputs, options: PredictOptions, as_map: bool = False) -> OpenedData:
        """Find out what `data` is, and refuse the options that do not apply to it. No model runs."""
        check_known(options, PredictOptions)
        network = self.network if self.calibration.model or self._sources["classifier"] is not None else None
        opened = open_data(data, self.calibration, self.with_defaults(options), network, as_map)
        refuse_unused_options(self.calibration, opened, given(options, PredictOptions), self._streams)
        choose_adapter(self.calibration, opened, self.with_defaults(options), self._streams)
        record = self.calibration.image_record
        return opened.expecting(record) if isinstance(opened, Source) and record else opened

    def sets_of(
        self,
        opened: OpenedData,
        alphas: Sequence[float],
        options: PredictOptions,
        journal: Journal | None = None,
    ) -> list[PredictionSets]:
        """The sets of what `open` gave, at each of `alphas` or else at the calibration's own."""
        options = self.with_defaults(options)
        calibrations = self.at_alphas(alphas)
        stream = self.stream  # opened before the model runs, in case it follows another calibration
        if isinstance(self.calibration, Calibration):
            self.calibration.score.check_has_function()
        if isinstance(opened, PixelRaster):
            from coverset.workflows.raster_maps import pixel_sets

            return [pixel_sets(each, opened) for each in calibrations]
        if isinstance(self.calibration, Certificate):
            return self._certified(calibrations, opened, options, journal)
        adapter = choose_adapter(self.calibration, opened, options, self._streams)
        if isinstance(adapter, ModelAdapter) and isinstance(opened, Source):
            outputs = adapter.infer(calibrations[0], self.network(), opened)
        else:
            outputs = self.outputs_of(opened, options, journal)
        outputs = _with_groups(outputs, options)
        look = self.witness_of(opened, outputs, options)
        if stream:
            # The ids of images in memory are their places in this call, so the stream numbers them on instead.
            in_memory = isinstance(opened, Source) and not (opened.in_files or is_scene(opened))
            if in_memory and not options.get("id_prefix"):
                outputs = replace(outputs, ids=None)
            ids = _stream_ids(outputs, options)
            return [stream.predict_pooled(outputs, ids, options.get("groups"), look, adapter is not None)]
        return _nested([_tested_sets(each, outputs, adapter, look, options) for each in calibrations])

    def witness_of(self, opened: OpenedData, outputs: Outputs, options: PredictOptions) -> Look | None:
        """What gives the witness's view of the data, if that is not the one that `outputs` carry."""
        if (
            self._witness is None
            or not isinstance(opened, Source)
            or outputs.witness
            or options.get("witness") == "none"
        ):
            return None
        witness, bands = self._witness
        return cache(lambda: witness.look(self.network(), opened, outputs, bands).witness)

    def at_alphas(self, alphas: Sequence[float]) -> list[Any]:
        """The calibration at each of `alphas`, or else as it is."""
        if self._streams:
            refuse_unused("in a stream, which follows its labels", alpha=bool(alphas))
        return [self.calibration.with_alpha(alpha) for alpha in alphas] or [self.calibration]

    def outputs_of(
        self, opened: OpenedData, options: PredictOptions, journal: Journal | None = None
    ) -> Outputs:
        """The outputs as the calibration judges them: in its order of classes, and with what it has learnt."""
        learner = self.calibration.learner if isinstance(self.calibration, Calibration) else None
        outputs = self.own_outputs(opened, options, journal, bool(learner and learner.labelled.witness))
        return self.calibration.accept(outputs) if learner else outputs

    def own_outputs(
        self,
        opened: OpenedData,
        options: PredictOptions,
        journal: Journal | None = None,
        witnessed: bool = False,
    ) -> Outputs:
        """The model's own outputs, in the calibration's order of classes. If `witnessed`, the witness sees all."""
        plain = self.calibration.plain if isinstance(self.calibration, Certificate) else self.calibration
        if isinstance(plain, Calibration):
            plain = plain.unlearnt
        if isinstance(opened, PixelRaster):
            raise CoversetError(
                f"{opened.path} is taken for a raster of probabilities, which can only be mapped."
            )
        if isinstance(opened, Source):
            vae = self.network("vae") if plain.vae and (plain.vae.source or self._sources["vae"]) else None
            outputs = plain.accept(
                outputs_of(self.network(), opened, vae=vae, journal=journal, engine=self.engine)
            )
        elif opened.path is not None:
            with naming(opened.path):
                outputs = plain.accept(opened.values)
        else:
            outputs = plain.accept(_described(opened.values, options))
            labels = own_labels(options.get("labels"))
            if labels is not None:
                outputs = replace(outputs, labels=_encoded(plain, outputs, labels))
        if options.get("witness") == "none":
            return replace(outputs, witness=None)
        if witnessed and self._witness and isinstance(opened, Source):
            witness, bands = self._witness
            return witness.look(self.network(), opened, outputs, bands, most=len(outputs))
        return outputs

    def check_labelled(self, opened: OpenedData) -> None:
        """Refuse data without usable labels, before the model runs where that can be done."""
        if isinstance(opened, Source):
            check_labelled(self.network(), opened)
        elif isinstance(opened, PixelRaster):
            raise CoversetError(f"{opened.path} has no labels. Give the raster of labels with `labels=`.")

    def network(self, role: str = "classifier") -> Network:
        """The calibration's "classifier" or "vae", which is loaded once."""
        with self._lock:
            if role not in self._networks:
                record = self.calibration.model if role == "classifier" else self.calibration.vae
                self._networks[role] = self._load(record, role)
            return self._networks[role]

    def files(self) -> Iterator[Path]:
        """The files of the calibration and its networks."""
        records = filter(None, (self.calibration.model, self.calibration.vae))
        yield from network_files(*self._sources.values(), *(record.source for record in records))
        if self._path:
            yield self._path

    def _load(self, record: ModelRecord | None, role: str) -> Network:
        source = self._sources[role]
        if isinstance(source, Network):
            model = check_model(source, role)
            return model.as_recorded(record) if record else model
        if record:
            beside = self._path.parent if self._path else Path()
            return reload(record, role, None if source is None else str(source), beside, self._device)
        if source is None:
            raise CoversetError(
                f"{self._path or 'The calibration'} was made from saved outputs and names no model. "
                "Give saved outputs, or `model=`."
            )
        return load_model(source, device=self._device)

    def with_defaults(self, options: PredictOptions) -> PredictOptions:
        return {**self._defaults, **given(options, PredictOptions)}

    def _certified(
        self,
        certificates: list[Certificate],
        source: OpenedData,
        options: PredictOptions,
        journal: Journal | None,
    ) -> list[PredictionSets]:
        if not isinstance(source, Source):
            raise CoversetError(
                f"Certified sets need the images, but {source.path or 'this'} holds saved outputs."
            )
        if source.per_pixel:
            from coverset.certified.pixelwise import predict_labelled
            from coverset.data.labelled_windows import LabelledWindows

            if not isinstance(source, LabelledWindows):
                raise needs_a_map()
            engine = engine_or_default(self.engine)
            return [
                predict_labelled(each, self.network(), source, options.get("seed"), engine)
                for each in certificates
            ]
        return [
            certificate.predict(
                self.network(),
                source,
                groups=options.get("groups"),
                seed=options.get("seed"),
                journal=journal if len(certificates) == 1 else None,  # a journal holds one pass
                engine=self.engine,
            )
            for certificate in certificates
        ]

    def __repr__(self) -> str:
        return f"<Predictor of {self.calibration!r}>"


def _loaded(calibration: AnyCalibration | PathLike, score: ScoreFunction | str | None) -> Any:
    if isinstance(calibration, AnyCalibration):
        refuse_unused("on a calibration that is already loaded", score=score)
        return calibration
    loaded = load(calibration, score=own_score(score))
    if isinstance(loaded, Outputs):
        raise CoversetError(
            f"{calibration} holds a model's outputs. Make a calibration of them with calibrate."
        )
    return loaded


def _check_follows(stream: Stream, calibration: AnyCalibration) -> None:
    if not isinstance(calibration, Calibration) or fingerprint(calibration) != fingerprint(
        stream.calibration
    ):
        raise CoversetError("The stream follows another calibration. Give `stream.calibration`.")


def _described(values: Any, options: PredictOptions) -> Any:
    """Outputs in memory, with the kind and the class names that the caller gave."""
    if "classes" in options:
        values = as_outputs(values, options["classes"])
    return replace(as_outputs(values), kind=options["kind"]) if "kind" in options else values


def _with_groups(outputs: Outputs, options: PredictOptions) -> Outputs:
    """The caller's groups go with the outputs, so that each group is adapted by itself."""
    groups = options.get("groups")
    if groups is None:
        return outputs
    return replace(outputs, groups=as_names(by_id(groups, outputs.ids), len(outputs), "groups"))


def _stream_ids(outputs: Outputs, options: PredictOptions) -> ArrayLike | None:
    ids = options.get("ids", outputs.ids)
    prefix = options.get("id_prefix")
    if not prefix:
        return ids
    names = range(len(outputs)) if ids is None else as_names(ids, len(outputs), "ids").tolist()
    return [f"{prefix}{name}" for name in names]


def _encoded(
    calibration: Calibration | MultiLabelCalibration, outputs: Outputs, labels: Labels
) -> np.ndarray:
    classes = calibration.classes if calibration.classes.named else outputs.classes
    encode = classes.encode_many if calibration.guarantee.multilabel else classes.encode
    return encode(by_id(labels, outputs.ids), len(outputs))


def _tested_sets(
    calibration: Calibration | MultiLabelCalibration,
    outputs: Outputs,
    adapter: Adapter | None,
    look: Look | None,
    options: PredictOptions,
) -> PredictionSets:
    if isinstance(calibration, MultiLabelCalibration):
        return calibration.predict(outputs).tested(examine(calibration, outputs).shift)
    weights = options.get("weights")
    if weights is not None:  # the test and the p-values need them too
        outputs = replace(
            outputs,
            signals=outputs.signals | {"weight": as_weights(by_id(weights, outputs.ids), len(outputs))},
        )
    if isinstance(adapter, Default):
        adapter = replace(adapter, look=look)
    adapted = calibration.adapt(outputs, method=adapter) if adapter and len(outputs) else calibration
    sets = adapted.predict(outputs, groups=options.get("groups"), weights=weights)
    return sets if sets.shift.images else sets.tested(examine(calibration, outputs, look).shift)


def _nested(results: list[PredictionSets]) -> list[PredictionSets]:
    """Make each set hold those of the larger alphas. Adapting at each alpha by itself does not ensure that."""
    by_level = sorted(results, key=lambda sets: sets.guarantee.level)
    for narrower, wider in pairwise(by_level):
        if wider.guarantee.kind == "estimated":
            wider.mask[narrower.mask] = True
    return results
