import dataclasses

import pytest

from coverset.storage import schema
from coverset.storage.schema import LAYOUTS, Layout, Stored, from_stored, to_stored


@pytest.mark.parametrize("name", LAYOUTS)
def test_no_field_is_left_out_of_files(name):
    layout = LAYOUTS[name]
    fields = {field.name for field in dataclasses.fields(layout.record)}
    assert fields - {"function"} == set(layout.attributes.values())


def test_an_attribute_can_be_renamed_without_changing_files(monkeypatch):
    @dataclasses.dataclass
    class Premise:
        sentence: str
        estimated: bool

    monkeypatch.setitem(
        LAYOUTS, "Assumption", Layout(Premise, "text estimated", renamed={"text": "sentence"})
    )
    monkeypatch.setitem(schema._NAMES, Premise, "Assumption")
    stored = Stored("Assumption", {"text": "As before.", "estimated": True})
    assert from_stored(stored) == Premise("As before.", True)
    assert to_stored(Premise("As before.", True)) == stored
