"""Trackers, which move a stream's thresholds as its labels arrive. Each has a file of its own here."""

from coverset.core.registry import import_members
from coverset.online.trackers.tracker import TRACKERS, Feedback, Tracker, TrackerOptions

__all__ = ["TRACKERS", "Feedback", "Tracker", "TrackerOptions"]

import_members(__name__)
