"""The four strata. Imports no array library."""

from enum import IntEnum


class Stratum(IntEnum):
    """In anatomical order. The values are the segment numbers; 0 stands for no skin."""

    STRATUM_CORNEUM = 1
    VIABLE_EPIDERMIS = 2
    DERMAL_EPIDERMAL_JUNCTION = 3
    PAPILLARY_DERMIS = 4

    @property
    def title(self) -> str:
        return (
            "Stratum corneum",
            "Viable epidermis",
            "Dermal-epidermal junction",
            "Papillary dermis",
        )[self - 1]

    @property
    def initials(self) -> str:
        return ("SC", "VE", "DEJ", "PD")[self - 1]

    @property
    def colour(self) -> tuple[int, int, int]:
        """RGB, distinguishable with any colour vision deficiency."""
        return ((230, 159, 0), (86, 180, 233), (204, 121, 167), (0, 158, 115))[self - 1]
