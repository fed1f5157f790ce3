"""Blood vessels in a dermoscopy photograph, and in its lesion."""

from typing import TYPE_CHECKING, cast

from dicom_node.results.description import Concept, ResultDescription, Segment
from models.bundle import SHIPPED_DIRECTORY, ModelBundle
from models.modality import ImagingModality
from models.vessels import ANALYSIS_NAME, VESSEL_COLOUR
from worker.analyses.lesion import LESION
from worker.analyses.spec import AnalysisRequest, AnalysisSpec

if TYPE_CHECKING:
    from models.images import Photograph
    from models.lesion.types import LesionFinding
    from models.vessels.findings import VesselFinding
    from models.vessels.model import VesselModel

_BLOOD_VESSEL = Concept("59820001", "SCT", "Blood vessel")


def _load_model(bundle: ModelBundle, threads: int) -> VesselModel:
    from models.vessels.model import VesselModel

    return VesselModel(bundle, threads)


def _analyse_photograph(
    model: VesselModel, photograph: Photograph, request: AnalysisRequest
) -> VesselFinding:
    lesion = cast("LesionFinding", request.findings[LESION.name])
    return model.analyse(photograph, research=request.research, lesion=lesion)


VESSELS = AnalysisSpec(
    name=ANALYSIS_NAME,
    title="Vessels",
    modality=ImagingModality.DERMOSCOPY,
    runs_by_default=True,
    requires=(LESION.name,),
    shipped_directory=SHIPPED_DIRECTORY / ANALYSIS_NAME,
    load_model=_load_model,
    analyse=_analyse_photograph,
    # Every model may measure area. Its card's evidence decides which other results are reported.
    find_unmet_criterion=lambda card: None,
    remedy="",
    results=ResultDescription(
        title="Vessel",
        finding_type=_BLOOD_VESSEL,
        segments=(Segment(_BLOOD_VESSEL, VESSEL_COLOUR),),
        series_offset=0,
    ),
)
