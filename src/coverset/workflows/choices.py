"""Which options apply to a calibration and its new data, and which adapter they choose."""

from coverset.certified.certificate import Certificate
from coverset.core.adaptation import Adapter, adapter_of
from coverset.core.calibrated import Calibrated
from coverset.core.calibration import Calibration
from coverset.core.errors import CoversetError, refuse_unused
from coverset.core.multilabel import MultiLabelCalibration
from coverset.data.sources import Source
from coverset.shift.alignment import DefaultWithAlignment
from coverset.shift.default import Default
from coverset.workflows.inputs import BareOutputs, OpenedData, PixelRaster, as_path, is_scene, of_pixels
from coverset.workflows.networks import own_function
from coverset.workflows.options import PredictOptions


def refuse_unused_options(
    calibration: Calibrated, opened: OpenedData, options: PredictOptions, streamed: bool
) -> None:
    """No option is accepted and then ignored."""
    in_memory = isinstance(opened, BareOutputs) and opened.path is None
    per_pixel = isinstance(opened, Source) and opened.per_pixel
    labelled = is_scene(opened) and as_path(options.get("labels")) is not None
    # Each row: whether these options would have no effect, and the reason.
    rules = [
        (
            not is_scene(opened),
            ("window", "stride", "margin", "resolution", "mask", "min_valid"),
            "unless the data is a scene, such as one GeoTIFF or VRT of images",
        ),
        (
            not is_scene(opened) and not of_pixels(opened),
            ("layer", "labels_crs"),
            "unless the labels are places",
        ),
        (labelled, ("stride",), "on labelled places"),
        (per_pixel, ("adapt_model", "weights"), "on a pixel model"),
        (
            not isinstance(opened, Source),
            ("image_bands", "scale", "offset", "adapt_model"),
            "on saved outputs",
        ),
        (not isinstance(opened, Source) and not of_pixels(opened), ("nodata",), "on saved outputs"),
        (in_memory, ("label_column", "id_column"), "on outputs that are already read"),
        (
            isinstance(opened, PixelRaster),
            ("label_column", "id_column", "classes", "groups", "weights"),
            "on pixels",
        ),
        (not isinstance(calibration, Calibration), ("witness",), "where sets are not adapted"),
        (not streamed, ("ids", "id_prefix"), "without `stream=`"),
        (
            streamed or not isinstance(calibration, Calibration),
            ("weights",),
            "without a weighted calibration",
        ),
        (isinstance(calibration, MultiLabelCalibration), ("groups",), "on a multi-label calibration"),
        (not isinstance(calibration, Certificate), ("seed",), "without a certificate"),
    ]
    for unused, names, reason in rules:
        if unused:
            refuse_unused(reason, **{name: options.get(name) for name in names})
    if options.get("witness", "auto") not in ("auto", "none"):
        raise CoversetError('Here `witness=` is "auto", for the calibration\'s own, or "none".')
    if isinstance(opened, PixelRaster) or per_pixel:
        refuse_unused("on a raster of probabilities or a pixel model", stream=streamed)


def choose_adapter(
    calibration: Calibrated, opened: OpenedData, options: PredictOptions, streamed: bool
) -> Adapter | None:
    """The adapter that was asked for, checked. By default the default one, wherever that can be used."""
    method = options.get("adapt")
    aligns = options.get("adapt_model", False)
    if aligns and method not in (None, "auto"):
        raise CoversetError("`adapt_model=True` works with the default adapter. Leave `adapt=` out.")
    if method == "none":
        return None
    if not isinstance(calibration, Calibration):
        refuse_unused("here: adapting would void this guarantee", adapt=method, adapt_model=aligns)
        return None
    if of_pixels(opened):
        refuse_unused("on a raster of probabilities", adapt=method, adapt_model=aligns)
        return None
    if streamed:
        refuse_unused(
            "in a stream, which takes the default adapter",
            adapt=method not in (None, "auto"),
            adapt_model=aligns,
        )
    if method is None and not aligns and not _adapts_by_default(calibration):
        return None
    adapter: Adapter = DefaultWithAlignment() if aligns else Default()
    if method not in (None, "auto"):
        adapter = adapter_of(own_function(method))
    adapter.check(calibration)
    return adapter


def _adapts_by_default(calibration: Calibration) -> bool:
    """Weights already describe the shift, and a calibration that was saved adapted stays as it is."""
    adapted = calibration.adaptation is not None and calibration.adaptation.changes_sets
    return calibration.weights is None and calibration.score.calibrated and not adapted
