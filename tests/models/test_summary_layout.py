import numpy as np
import pytest

from models import summary_layout
from models.measurement import Measurement, Unit


@pytest.mark.parametrize("character", "µ²×–é")
def test_load_font_unit_symbols_have_glyphs(character):
    missing = bytes(summary_layout.load_font().getmask("\U0010fff0"))
    assert bytes(summary_layout.load_font().getmask(character)) != missing


@pytest.mark.parametrize(
    ("measurement", "text"),
    [
        (Measurement("a", "A", 24.0, Unit.MICROMETRE, (20.0, 28.5)), "24 µm (90%: 20 to 28.5)"),
        (Measurement("a", "A", None, Unit.MICROMETRE, remark="not reached"), "not reached"),
        (Measurement("a", "A", 1234567.0, Unit.PIXELS), "1234567 px"),
    ],
)
def test_format_measurement_value_or_remark_gives_display_text(measurement, text):
    assert summary_layout.format_measurement(measurement) == text


def test_render_paragraphs_long_text_wraps_inside_margins():
    panel = np.array(summary_layout.render_paragraphs(["word " * 100], 400))
    assert panel.shape[0] > 200
    assert (panel[:, -summary_layout.MARGIN_PX + 1 :] == summary_layout.BACKGROUND_COLOUR).all()


def test_stack_panels_unreported_and_empty_panels_have_no_height():
    hidden = Measurement("a", "A", 1.0, Unit.COUNT, reported=False)
    panels = [
        summary_layout.create_panel(300, 10),
        summary_layout.render_table([hidden], 300),
        summary_layout.render_paragraphs([], 300),
    ]
    assert summary_layout.stack_panels(panels).shape == (10, 300, 3)
