"""One row of the table of benchmarks/speed.py, for each kind of target."""

HEADER = ["work", "coverset", "against", "ratio", "target"]


def seconds(value):
    return f"{value:.3g} s" if value >= 1 else f"{1000 * value:.3g} ms"


def _verdict(target, met):
    return target if met else f"**{target}: missed**"


def faster(work, ours, name, theirs, target=None, images=None):
    """With `images`, the times are shown as rates."""
    show = (lambda time: f"{images / time:,.{int(images / time < 20)}f}/s") if images else seconds
    wanted = _verdict(f"{target:g}", theirs / ours >= target) if target else ""
    return [work, show(ours), f"{name} {show(theirs)}", f"{theirs / ours:.1f} as fast", wanted]


def at_most(work, ours, name, theirs, target, show=seconds, digits=1):
    wanted = _verdict(f"at most {target:g}", ours / theirs <= target) if target else ""
    return [work, show(ours), f"{name} {show(theirs)}", f"{ours / theirs:.{digits}f} as much", wanted]


def under(work, ours, limit=None, show=seconds):
    return [work, show(ours), "", "", _verdict(f"under {show(limit)}", ours < limit) if limit else ""]


def megabytes(value):
    return f"{value:,.0f} MB"
