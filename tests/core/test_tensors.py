import numpy as np
import pytest
import torch
from helpers import classified

import coverset as cs

LOGITS, LABELS = classified(400)


@pytest.mark.parametrize("score", ["lac", "aps"])
@pytest.mark.parametrize(
    "convert",
    [
        lambda z: torch.tensor(z).bfloat16(),
        lambda z: torch.tensor(z, requires_grad=True),
        lambda z: list(torch.tensor(z)),
    ],
)
def test_tensors_give_the_sets_of_arrays(convert, score):
    values = torch.tensor(LOGITS).bfloat16().float().numpy()
    expected = cs.calibrate(values, LABELS, score=score)
    found = cs.calibrate(convert(values), torch.tensor(LABELS), score=score)
    assert np.array_equal(found.scores, expected.scores)
    assert np.array_equal(found.predict(convert(values)).mask, expected.predict(values).mask)
