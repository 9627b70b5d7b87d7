import pytest
import transformers
from huggingface_hub import constants

import coverset as cs
from coverset.models import timm_models


@pytest.mark.parametrize("source", ["timm:resnet18.a1_in1k", "hf:someone/classifier"])
def test_a_download_gets_a_timeout_that_fits_in_32_bits_of_milliseconds(source, monkeypatch):
    seen = []

    def download(*_, **__):
        seen.append((constants.HF_HUB_ETAG_TIMEOUT, constants.HF_HUB_DOWNLOAD_TIMEOUT))
        raise OSError

    monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", 1_500_000_000)
    monkeypatch.setattr(constants, "HF_HUB_DOWNLOAD_TIMEOUT", 300)
    monkeypatch.setattr(timm_models, "try_to_load_from_cache", lambda *_: None)
    monkeypatch.setattr(timm_models, "hf_hub_download", download)
    monkeypatch.setattr(transformers.AutoModelForImageClassification, "from_pretrained", download)
    with pytest.raises(cs.CoversetError, match="Could not"):
        cs.load_model(source)
    ((etag, whole),) = seen
    assert 1000 * etag < 2**31
    assert whole == 300
