"""Everything that runs a network: inference, noise, training."""

from coverset.core.errors import require_extra

require_extra("vision", "torch", "timm", "safetensors", "PIL", "rasterio")
