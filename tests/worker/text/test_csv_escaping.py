import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from worker.text.csv_escaping import escape_cell, unescape_cell


@pytest.mark.parametrize(
    "text", ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\tx", "\rx", "  =1", "\uff1d1"]
)
def test_escape_cell_formula_gets_apostrophe(text):
    assert escape_cell(text) == f"'{text}"


@pytest.mark.parametrize(
    ("value", "cell"), [(-2.5, "-2.5"), ("-2,5", "-2,5"), (None, ""), (0, "0"), ("'t Hart",) * 2]
)
def test_escape_cell_other_values_are_unchanged(value, cell):
    assert escape_cell(value) == cell


@settings(derandomize=True, deadline=None)
@given(st.text("'=+-@ \t1a"))
def test_unescape_cell_inverts_escape_cell(text):
    assert unescape_cell(escape_cell(text)) == text
