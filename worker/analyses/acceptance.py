"""The part of the acceptance criteria that analyses share."""

from models.bundle import DataOrigin, ModelCard
from models.modality import ImagingModality


def find_missing_evidence(
    card: ModelCard, modality: ImagingModality, min_subjects: int
) -> str | None:
    """Return why `card` has no evaluation on real images of `min_subjects` subjects, or None."""
    evaluation = card.evaluation
    if evaluation is None or evaluation.images is not DataOrigin.REAL:
        return f"it has not been evaluated on real {modality.plural_noun}"
    if evaluation.subjects < min_subjects:
        return f"it needs {min_subjects} held-out subjects, and has {evaluation.subjects}"
    return None
