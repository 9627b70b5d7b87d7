"""Nonconformity scores: larger is less plausible. Each other file of this package registers some."""

from coverset.core.registry import import_members
from coverset.core.scores.score import SCORES, Formula, Score, ScoreFunction

__all__ = ["SCORES", "Formula", "Score", "ScoreFunction"]

import_members(__name__)
