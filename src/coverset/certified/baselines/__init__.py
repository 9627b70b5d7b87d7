"""Published methods of certification. Each file of this package registers some."""

from coverset.core.registry import import_members

import_members(__name__)
