"""Blood vessels in dermoscopy photographs, by a U-Net (Jaworek-Korjakowska 2018)."""

ANALYSIS_NAME = "vessels"
"""The `kind` of its model cards."""
VESSEL_COLOUR = (0, 255, 140)
MIN_PATTERN_AGREEMENT = 0.75
"""The `pattern_agreement` on a card from which patterns are reported outside research."""
