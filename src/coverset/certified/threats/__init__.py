"""The kinds of fault. Each other file of this package registers one or two."""

from coverset.certified.threats.kind import THREAT_KINDS, ThreatKind
from coverset.core.registry import import_members

__all__ = ["THREAT_KINDS", "ThreatKind"]

import_members(__name__)
