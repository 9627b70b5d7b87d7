"""Sets that keep their coverage under every fault of a threat.

Importing this package registers its methods. It needs no torch until a model is run.
"""

from coverset.certified import baselines, votes

__all__ = ["baselines", "votes"]
