"""Skin strata and their depths in a confocal stack."""

from typing import TYPE_CHECKING

from dicom_node.results.description import PRIVATE_SCHEME, Concept, ResultDescription, Segment
from models.bundle import SHIPPED_DIRECTORY, ModelBundle, ModelCard
from models.modality import ImagingModality
from models.strata import ANALYSIS_NAME
from models.strata.stratum import Stratum
from worker.analyses.acceptance import find_missing_evidence
from worker.analyses.spec import AnalysisRequest, AnalysisSpec

if TYPE_CHECKING:
    from models.images import Stack
    from models.strata.findings import StrataFinding
    from models.strata.model import StrataModel

MIN_TEST_SUBJECTS = 5
MAX_INTERFACE_ERROR_UM = 10.0

_CONCEPTS = {
    Stratum.STRATUM_CORNEUM: Concept("361695002", "SCT", "Stratum corneum"),
    Stratum.VIABLE_EPIDERMIS: Concept("viable_epidermis", PRIVATE_SCHEME, "Viable epidermis"),
    Stratum.DERMAL_EPIDERMAL_JUNCTION: Concept("51025007", "SCT", "Dermal-epidermal junction"),
    Stratum.PAPILLARY_DERMIS: Concept("C33630", "NCIt", "Papillary dermis"),
}


def _load_model(bundle: ModelBundle, threads: int) -> StrataModel:
    from models.strata.model import StrataModel

    return StrataModel(bundle, threads)


def _analyse_stack(model: StrataModel, stack: Stack, request: AnalysisRequest) -> StrataFinding:
    from models.strata.findings import Estimator

    estimator = Estimator(request.parameters.get("estimator", Estimator.ORDERED))
    return model.analyse(stack, research=request.research, estimator=estimator)


def _find_unmet_criterion(card: ModelCard) -> str | None:
    if reason := find_missing_evidence(card, ImagingModality.RCM, MIN_TEST_SUBJECTS):
        return reason
    error_um = card.evaluation.figures.get("mean_interface_error_um") if card.evaluation else None
    if error_um is None:
        return "its evaluation gives no interface error"
    if not error_um <= MAX_INTERFACE_ERROR_UM:
        return f"its mean interface error is {error_um:.1f} um, above {MAX_INTERFACE_ERROR_UM:g} um"
    return None


STRATA = AnalysisSpec(
    name=ANALYSIS_NAME,
    title="Strata",
    modality=ImagingModality.RCM,
    runs_by_default=True,
    requires=(),
    shipped_directory=SHIPPED_DIRECTORY / ANALYSIS_NAME,
    load_model=_load_model,
    analyse=_analyse_stack,
    find_unmet_criterion=_find_unmet_criterion,
    remedy=(
        "Annotate stacks of more subjects at your site, train a model on them "
        "(dermnode train strata) and activate it."
    ),
    results=ResultDescription(
        title="Strata",
        finding_type=Concept("39937001", "SCT", "Skin"),
        segments=tuple(Segment(_CONCEPTS[stratum], stratum.colour) for stratum in Stratum),
        series_offset=0,
    ),
)
