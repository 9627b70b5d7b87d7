"""What every download from Hugging Face's hub needs first."""

from huggingface_hub import constants

_SECONDS_A_DAY = 86_400


def limit_timeouts() -> None:
    """Mirrors tell users to set timeouts of many years, which overflow in the hub's client."""
    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, _SECONDS_A_DAY)
    constants.HF_HUB_DOWNLOAD_TIMEOUT = min(constants.HF_HUB_DOWNLOAD_TIMEOUT, _SECONDS_A_DAY)
