"""The outline and measurements of the lesion in a dermoscopy photograph."""

from typing import TYPE_CHECKING

from dicom_node.results.description import ABNORMAL_STRUCTURE, Concept, ResultDescription, Segment
from models.bundle import SHIPPED_DIRECTORY, ModelBundle, ModelCard
from models.lesion import ANALYSIS_NAME, LESION_COLOUR
from models.modality import ImagingModality
from worker.analyses.acceptance import find_missing_evidence
from worker.analyses.spec import AnalysisRequest, AnalysisSpec

if TYPE_CHECKING:
    from models.images import Photograph
    from models.lesion.model import LesionModel
    from models.lesion.types import LesionFinding

MIN_TEST_SUBJECTS = 20
MIN_JACCARD = 0.7

_LESION = Concept("52988006", "SCT", "Lesion")


def _load_model(bundle: ModelBundle, threads: int) -> LesionModel:
    from models.lesion.model import LesionModel

    return LesionModel(bundle, threads)


def _analyse_photograph(
    model: LesionModel, photograph: Photograph, request: AnalysisRequest
) -> LesionFinding:
    return model.analyse(photograph, research=request.research)


def _find_unmet_criterion(card: ModelCard) -> str | None:
    if reason := find_missing_evidence(card, ImagingModality.DERMOSCOPY, MIN_TEST_SUBJECTS):
        return reason
    jaccard = card.evaluation.figures.get("jaccard") if card.evaluation else None
    if jaccard is None:
        return "its evaluation gives no Jaccard index"
    if not jaccard >= MIN_JACCARD:
        return f"its mean Jaccard index is {jaccard:g}, below {MIN_JACCARD:g}"
    return None


LESION = AnalysisSpec(
    name=ANALYSIS_NAME,
    title="Lesion",
    modality=ImagingModality.DERMOSCOPY,
    runs_by_default=True,
    requires=(),
    shipped_directory=SHIPPED_DIRECTORY / ANALYSIS_NAME,
    load_model=_load_model,
    analyse=_analyse_photograph,
    find_unmet_criterion=_find_unmet_criterion,
    remedy=(
        "Activate another lesion model (dermnode models list), or outline the lesions of more "
        "subjects and train one on them (dermnode train lesion)."
    ),
    results=ResultDescription(
        title="Lesion",
        finding_type=_LESION,
        segments=(Segment(_LESION, LESION_COLOUR, ABNORMAL_STRUCTURE, is_outline=True),),
        series_offset=10,
    ),
)
