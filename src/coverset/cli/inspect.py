from pathlib import Path
from typing import Annotated, Any

import numpy as np
from typer import Argument

import coverset as cs
from coverset.cli import options as o
from coverset.cli.printing import print_json, print_table, say


def run(
    file: Annotated[Path, Argument(help="A file made by calibrate, certify or infer.")], json: o.Json = False
) -> None:
    """Show what a calibration holds and promises."""
    facts = describe(cs.load(file))
    if json:
        print_json(facts)
        return
    cells = facts.pop("thresholds", [])
    facts["classes"] = len(facts["classes"])
    say(
        *(
            f"{name.replace('_', ' ')}: {value}"
            for name, value in facts.items()
            if value not in (None, {}, []) and name != "tuning"
        )
    )
    if cells:
        say("")
        print_table(list(cells[0]), [cell.values() for cell in cells])


def describe(item: Any) -> dict[str, Any]:
    """The facts of anything that `load` returns."""
    plain = getattr(item, "plain", item)
    if isinstance(item, cs.MultiLabelCalibration):
        names = ("classes", "model", "alpha", "allow_empty", "threshold", "guarantee")
        return {"type": "multi-label calibration", "images": item.image_count} | {
            name: getattr(item, name) for name in names
        }
    facts = {
        "type": type(item).__name__.lower(),
        "images": len(item if isinstance(item, cs.Outputs) else item.scores),
        "classes": list(item.classes),
        "model": plain.model,
        "precision": plain.model and plain.model.precision,
        "vae": plain.vae,
    }
    if isinstance(item, cs.Outputs):
        return facts | {
            "labelled": item.labels is not None,
            "signals": list(item.signals),
            "skipped": item.skipped,
        }
    facts |= {"alpha": item.alpha, "score": plain.score.name, "allow_empty": plain.allow_empty}
    options = {
        name: getattr(plain.score, name) for name in ("temperature", "penalty", "free_ranks", "randomize")
    }
    facts |= options | {
        "delta": plain.delta,
        "tile_size": plain.image_record and plain.image_record.size,
        "rehearsed": plain.rehearsal is not None,
    }
    if item is not plain:
        facts |= {
            "method": item.rule.method,
            "threat": item.threat,
            "sigma": item.sigma,
            "draws": item.rule.draws,
            "tuning": item.tuning,
        }
    return facts | {"guarantee": item.guarantee, "thresholds": _cells(item, plain)}


def _cells(item: Any, plain: cs.Calibration) -> list[dict[str, Any]]:
    thresholds, groups = item.thresholds, plain.partition.groups
    width, radii = thresholds.shape[1], getattr(item, "radii", None)
    counts = np.zeros(thresholds.shape, dtype=int)
    np.add.at(counts, (plain.cells // plain.partition.shape[1], plain.labels * (width > 1)), 1)
    cells = []
    for row, column in np.ndindex(thresholds.shape):
        cell: dict[str, Any] = {"class": item.classes[column] if width > 1 else "all"}
        if plain.partition.clusters is not None:
            cell["cluster"] = int(plain.partition.clusters[column])
        if groups is not None:
            cell["group"] = str(groups[row])
        if radii is not None:
            cell["radius"] = radii[column].tolist() if np.ptp(radii[column]) else float(radii[column, 0])
        cells.append(cell | {"images": int(counts[row, column]), "threshold": float(thresholds[row, column])})
    return cells
