"""Models that a function of the user's makes."""

from torch import nn

from coverset.core.errors import CoversetError
from coverset.models.model import Model
from coverset.models.plugins import call_named
from coverset.models.settings import Settings


def from_factory(name: str, options: Settings) -> Model:
    """`name` is FILE.py:FUNCTION or MODULE:FUNCTION. The function returns a torch module or a `Model`."""
    made = call_named(name)
    if isinstance(made, Model):
        return made.with_settings(options)
    if not isinstance(made, nn.Module):
        raise CoversetError(
            f"py:{name} returned {type(made).__name__}. It must return a torch module or a cs.Model."
        )
    return Model(made, **options)
