import numpy as np
import pytest
from helpers import tiles
from known_faults import MODEL, TILE_MODEL, sample

import coverset as cs
from coverset.certified.threats import THREAT_KINDS


@pytest.mark.parametrize(
    ("threat", "options", "message"),
    [
        ({"bands": ["B04"]}, {}, "Unknown band 'B04'"),
        ({"bands": [3]}, {}, "Unknown band 3"),
        ({"radius": {"Lake": 1}}, {}, "Unknown class 'Lake'"),
        ({"radius": -1}, {}, "not negative"),
        ({"radius": [1, 2]}, {}, "2 values of radius for 3 bands"),
        ({"kind": "region", "region": (0, 0, 20, 20)}, {}, "does not fit"),
        ({"bands": ["red", "blue"]}, {"sigma": [0.1, 0]}, "Band blue is threatened but gets no noise"),
        ({}, {"method": "rscp", "lead": 3}, "takes no lead"),
        ({}, {"sigma": None}, "too few to set some aside"),
    ],
)
def test_bad_threats_are_refused(threat, options, message):
    images, labels = tiles(30)
    with pytest.raises(cs.CoversetError, match=message):
        cs.certify(
            TILE_MODEL,
            images,
            cs.Threat(**{"radius": 0.1} | threat),
            labels=labels,
            **{"sigma": 0.1} | options,
        )


def test_an_unknown_kind_is_refused():
    with pytest.raises(
        cs.CoversetError, match="Unknown kind of threat 'blur'. Choose from: gain, l2, offset"
    ):
        cs.Threat(kind="blur", radius=1)


ROWS = """
from coverset.certified.threats.kind import THREAT_KINDS, ThreatKind


@THREAT_KINDS.register("rows")
class Rows(ThreatKind):
    phrase = "row offsets of norm"

    def parameter_sides(self, height, width):
        return height, 1

    def apply(self, pixels, parameters):
        return pixels + parameters
"""


def test_a_new_kind_takes_one_file(add_method, tmp_path):
    add_method("coverset.certified.threats", THREAT_KINDS, ROWS)
    rng = np.random.default_rng(0)
    images, labels = sample(400, rng)
    threat = cs.Threat(kind="rows", bands=["nir"], radius=0.2)
    cs.save(
        cs.certify(MODEL, images, threat, labels=labels, sigma=0.2, allow_empty=True, seed=0), tmp_path / "c"
    )
    certificate = cs.load(tmp_path / "c")
    new, truth = sample(600, rng)
    result = cs.stress(certificate, MODEL, new, labels=truth, steps=3, copies=2, seed=0)
    assert "row offsets of norm up to 0.2" in str(certificate.guarantee)
    assert result.plain["attack"].coverage < 0.7
    assert 0.85 < result.certified["attack"].coverage < 0.95


def test_a_kind_with_a_missing_piece_is_an_error(add_method):
    with pytest.raises(TypeError, match="'rows' must define apply"):
        add_method("coverset.certified.threats", THREAT_KINDS, ROWS.replace("def apply", "def aply"))
