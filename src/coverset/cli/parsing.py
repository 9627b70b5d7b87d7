"""Read the text of options into the values that the Python calls take."""

from typing import TYPE_CHECKING, Any

import coverset as cs
from coverset.core.errors import check_choice, refuse_unused
from coverset.core.fitting import WAYS

if TYPE_CHECKING:
    from coverset.certified.amounts import Amount


def numbers(text: str, option: str, kind: type = float) -> list[Any]:
    try:
        return [kind(part) for part in text.split(",")]
    except ValueError:
        whole = "whole " if kind is int else ""
        raise cs.CoversetError(f"{option} takes {whole}numbers separated by commas, not {text!r}.") from None


def amount(texts: list[str], option: str) -> Amount:
    """Read 0.5, or 0.1,0.2, or Forest=0.5 River=0.25, the last also joined by commas."""
    found: dict[str | None, list[float]] = {}
    for text in texts:
        name = None
        for part in text.split(","):
            before, equals, number = part.rpartition("=")
            if equals:
                name = before.strip()
                if name in found:
                    raise cs.CoversetError(f"{option} names class {name!r} twice. Give it once.")
            found.setdefault(name, []).extend(numbers(number, option))
    if None in found and len(texts) + len(found) > 2:
        raise cs.CoversetError(f"Give {option} once for all classes, or as CLASS=NUMBER for each class.")
    values = {name: each if len(each) > 1 else each[0] for name, each in found.items()}
    return values.get(None, values)


def threat(
    kind: str,
    bands: list[str] | None,
    region: str | None,
    radius: list[str],
    per_band: bool | None,
    estimated: bool = False,
) -> cs.Threat:
    return cs.Threat(
        radius=amount(radius, "--radius"),
        per_band=per_band,
        estimated=estimated,
        **_shape(kind, bands, region),
    )


def noise(
    levels: list[str],
    option: str,
    kind: str,
    bands: list[str] | None,
    region: str | None,
    estimated: bool = False,
) -> cs.Noise | None:
    """The noise whose `levels` were given to `option`, if they were."""
    if not levels:
        unused = {"threat": kind != "l2", "bands": bands, "region": region, "estimated": estimated}
        refuse_unused(f"without {option}", **unused)
        return None
    return cs.Noise(sigma=amount(levels, option), estimated=estimated, **_shape(kind, bands, region))


def _shape(kind: str, bands: list[str] | None, region: str | None) -> dict[str, Any]:
    return {
        "kind": kind,
        "bands": [band.strip() for text in bands for band in text.split(",")] if bands else None,
        "region": None if region is None else numbers(region, "--region", int),
    }


def division(by: str) -> str | tuple[str, ...] | None:
    if by == "none":
        return None
    ways = [way.strip() for way in by.split(",")]
    if ways[0] not in (*WAYS, "group") or ways[1:] not in ([], ["group"]):
        raise cs.CoversetError(
            f"--by takes none, {', '.join(WAYS)}, group, or a pair such as class,group, not {by!r}."
        )
    return ways[0] if len(set(ways)) == 1 else tuple(ways)


def score(
    name: str | None, temperature: str | None, penalty: float | None, randomize: bool | None
) -> cs.Score | str | None:
    from coverset.workflows.networks import own_function

    options: dict[str, Any] = {"temperature": temperature, "penalty": penalty, "randomize": randomize}
    options = {option: value for option, value in options.items() if value is not None}
    if not options:
        return name
    if name == "auto":
        refuse_unused("with --score auto, which chooses that", **dict.fromkeys(options, True))
    if temperature not in (None, "auto"):
        options["temperature"] = amount([temperature], "--temperature")
    chosen = own_function(name or "lac")
    return cs.Score("custom", function=chosen, **options) if callable(chosen) else cs.Score(chosen, **options)


def class_names(text: str | None) -> list[str] | list[int] | None:
    """Names, or numbers where all are whole numbers, as in a label raster."""
    if text is None:
        return None
    names = [name.strip() for name in text.split(",")]
    numbered = all(name.isdecimal() and str(int(name)) == name for name in names)
    return [int(name) for name in names] if numbered else names


def engine(name: str, address: str | None, workers: int | None, gpus: float | None) -> cs.Ray | None:
    check_choice("engine", name, ("local", "ray"))
    if name == "ray":
        return cs.Ray(address, workers=workers, gpus=gpus or 0)
    refuse_unused("without --engine ray", address=address, workers=workers, gpus=gpus)
    return None
