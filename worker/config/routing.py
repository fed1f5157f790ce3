"""Applies `[[rules]]` and `[[senders]]` to an input: its analyses, spacing and destinations."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from ipaddress import IPv6Address, ip_address
from typing import TYPE_CHECKING, Protocol

from db.job_key import JobKey, Purpose
from models.modality import ImagingModality
from worker.analyses.registry import select_analyses
from worker.config.schema import Destination, Rule, Sender, Settings
from worker.storage.model_store import ModelStore

if TYPE_CHECKING:
    from dicom_node.series.sources import FallbackSpacing

_CALLED_SUFFIXES = {"_RCM": ImagingModality.RCM, "_DMS": ImagingModality.DERMOSCOPY}


class RuleAttributes(Protocol):
    """The attributes that routing depends on. An AnalysisInput has them."""

    @property
    def sender(self) -> str:
        """AET@ADDRESS, or empty for a file."""

    @property
    def called_ae_title(self) -> str: ...
    @property
    def manufacturer(self) -> str: ...
    @property
    def model_name(self) -> str: ...
    @property
    def description(self) -> str: ...
    @property
    def declared_modality(self) -> str | None: ...


@dataclass(frozen=True)
class RoutingDecision:
    """What the settings prescribe for one input."""

    modality: ImagingModality | None
    """None if neither the headers, the called AE title nor a rule gives it."""
    rules: tuple[Rule, ...]
    """Those that match the input, in the order of the settings."""
    ignore_reason: str
    pixel_um: float | None
    step_um: float | None
    destinations: tuple[Destination, ...]
    from_device: bool

    @property
    def analyses(self) -> Sequence[str]:
        """The analyses that get a job each; none while the modality is unknown."""
        return self.select_analyses(self.modality) if self.modality else ()

    @property
    def fallback_spacing(self) -> FallbackSpacing:
        """The spacing to use where the headers give none."""
        from dicom_node.series.sources import FallbackSpacing  # imports pydicom

        return FallbackSpacing(self.pixel_um, self.step_um)

    @property
    def job_keys(self) -> list[JobKey]:
        """One for each analysis and each purpose of the destinations; none if it is ignored."""
        if self.ignore_reason:
            return []
        purposes = sorted({destination.purpose for destination in self.destinations})
        analyses: Sequence[str | None] = self.analyses or [None]
        return [
            JobKey(analysis, purpose)
            for analysis in analyses
            for purpose in purposes or [Purpose.CLINICAL]
        ]

    def select_analyses(self, modality: ImagingModality) -> list[str]:
        """Return the analyses of the first rule that names any for `modality`, or its defaults."""
        selections = (select_analyses(modality, rule.analyses or ()) for rule in self.rules)
        return next(filter(None, selections), None) or select_analyses(modality)

    def get_destinations(self, purpose: Purpose) -> list[Destination]:
        """Return the destinations that receive the results for `purpose`."""
        return [destination for destination in self.destinations if destination.purpose is purpose]


def route_input(settings: Settings, attributes: RuleAttributes) -> RoutingDecision:
    """Return the routing of an input. For each value, the first matching rule that sets it wins."""
    ae_title, _, address = attributes.sender.rpartition("@")
    sender = find_sender(settings, ae_title, address) if address else None
    rules = tuple(rule for rule in settings.rules if _matches_rule(rule, ae_title, attributes))
    analyse = next((rule.analyse for rule in rules if rule.analyse), None)
    modality = (
        attributes.declared_modality
        or get_called_ae_titles(settings).get(attributes.called_ae_title)
        or (None if analyse == "ignore" else analyse)
    )
    entries: list[Rule | Sender] = [*rules, sender] if sender else [*rules]
    names = next((entry.destinations for entry in entries if entry.destinations is not None), None)
    return RoutingDecision(
        modality=ImagingModality(modality) if modality else None,
        rules=rules,
        ignore_reason="A rule in the settings says to ignore it." if analyse == "ignore" else "",
        pixel_um=next((rule.pixel_um for rule in rules if rule.pixel_um), None),
        step_um=next((rule.step_um for rule in rules if rule.step_um), None),
        destinations=tuple(
            destination
            for destination in settings.destinations
            if names is None or destination.name in names
        ),
        from_device=sender is not None and sender.device,
    )


def get_called_ae_titles(settings: Settings) -> dict[str, ImagingModality | None]:
    """Return the AE titles that the node answers to, each with the modality that it implies."""
    prefix = settings.ae_title[:12]
    titles = {prefix + suffix: modality for suffix, modality in _CALLED_SUFFIXES.items()}
    return {settings.ae_title: None, **titles}


def find_sender(settings: Settings, ae_title: str, address: str) -> Sender | None:
    """Return the first `[[senders]]` entry that matches both `ae_title` and the IP `address`."""
    host = ip_address(address)
    if isinstance(host, IPv6Address):
        host = host.ipv4_mapped or host
    candidates = (sender for sender in settings.senders if sender.ae_title == ae_title)
    return next((sender for sender in candidates if host in sender.address), None)


def compute_config_digest(settings: Settings, models: ModelStore) -> str:
    """Return a digest of everything whose change may let a held job run."""
    purposes = sorted((entry.name, entry.research) for entry in settings.destinations)
    active_models = [directory.name for directory in models.list_active_directories().values()]
    config = repr((settings.rules, settings.senders, purposes, active_models))
    return hashlib.sha256(config.encode()).hexdigest()[:16]


def _matches_rule(rule: Rule, ae_title: str, attributes: RuleAttributes) -> bool:
    pairs = (
        (ae_title, rule.sender),
        (attributes.manufacturer, rule.manufacturer),
        (attributes.model_name, rule.manufacturer_model_name),
        (attributes.description, rule.description),
    )
    return all(fnmatchcase(text.casefold(), pattern.casefold()) for text, pattern in pairs)
