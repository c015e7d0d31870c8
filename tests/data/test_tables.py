import os
from pathlib import Path

import pandas as pd
from hypothesis import given, settings
from hypothesis import strategies as st

from hipjax.data.tables import format_csv, read_table, write_table


def test_text_cannot_become_a_formula():
    table = pd.DataFrame({"=name": ["=1+1", "@x", Path("-cmd"), "-1e-3"], "value": [-1.5, 2, 3, 4]})
    assert format_csv(table).split() == ["'=name,value", "'=1+1,-1.5", "'@x,2.0", "'-cmd,3.0", "-1e-3,4.0"]


def test_file_name_that_is_not_utf8_is_escaped():
    table = pd.DataFrame({"path": [os.fsdecode(b"m\xfcller.png")]}, dtype=object)
    assert format_csv(table).encode() == b"path\nm\\udcfcller.png\n"


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(st.lists(st.text("'\"=+-@,;| \t\r\n1aé\u00a0\u2028", max_size=6), min_size=1, max_size=4))
def test_text_round_trips(tmp_path_factory, cells):
    write_table(path := tmp_path_factory.getbasetemp() / "table.csv", pd.DataFrame({"path": "a", "note": cells}))
    assert read_table(path, ["path"]).note.tolist() == cells
