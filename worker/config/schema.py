"""The settings and their defaults. `worker.config.loader` reads them."""

import os
import re
from enum import StrEnum
from ipaddress import ip_address
from pathlib import Path
from typing import Annotated, Literal, Self
from urllib.parse import parse_qs, urlsplit

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    IPvAnyNetwork,
    PositiveFloat,
    PositiveInt,
    SecretStr,
    ValidationInfo,
    field_validator,
    model_validator,
)

from db.job_key import Purpose
from dicom_node.io.dicom_file import ObjectType, ReferenceTarget
from dicom_node.net.peer import Peer, Tls, WebPeer
from dicom_node.net.scp_limits import ScpLimits


def _check_ae_title(text: str) -> str:
    if not re.fullmatch(r"[ -\[\]-~]{1,16}", text.strip()):
        raise ValueError("an AE title is 1 to 16 ASCII characters, without backslashes")
    return text.strip()


def _resolve_path(path: Path, info: ValidationInfo) -> Path:
    if re.search(r"[\x00-\x1f]", str(path)):
        raise ValueError("in double quotes, a backslash is an escape; use 'single quotes'")
    directory: Path = (info.context or {}).get("base_directory", Path())
    return (directory / path.expanduser()).absolute()


def _normalise_case(value: object) -> object:
    return value.strip().lower() if isinstance(value, str) else value


def _check_host_and_port(text: str) -> str:
    parts = re.fullmatch(r"[^\s/@]+:(\d{1,5})", text)
    if not parts or not 0 < int(parts[1]) < 65536:
        raise ValueError("write it as HOST:PORT")
    return text


def _build_url_validator(*schemes: str) -> AfterValidator:
    def check_scheme(secret: SecretStr) -> SecretStr:
        if not re.match(rf"({'|'.join(schemes)})(\+\w+)?://", secret.get_secret_value()):
            raise ValueError(f"the URL must begin with {schemes[0]}://")
        return secret

    return AfterValidator(check_scheme)


_ANY_CASE = BeforeValidator(_normalise_case)
AeTitle = Annotated[str, AfterValidator(_check_ae_title)]
Port = Annotated[int, Field(ge=1, le=65535)]
Seconds = Annotated[float, Field(gt=0, le=10**7)]
Days = Annotated[float, Field(gt=0, le=36_500)]
LocalPath = Annotated[Path, AfterValidator(_resolve_path)]


def is_loopback(host: str) -> bool:
    """Return whether `host` is a loopback address or `localhost`."""
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


class Section(BaseModel):
    """A table of the settings file: immutable, and strict about unknown keys."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        validate_default=True,
        allow_inf_nan=False,
        hide_input_in_errors=True,
    )

    @field_validator("*", mode="before")
    @classmethod
    def _reject_boolean(cls, value: object, info: ValidationInfo) -> object:
        """`retention_days = true` would otherwise mean one day."""
        field = cls.model_fields[str(info.field_name)]
        if isinstance(value, bool) and field.annotation is not bool:
            raise ValueError("this is not a switch, and takes neither true nor false")
        return value


class TlsFiles(Section):
    """The PEM files of one TLS endpoint."""

    certificate: LocalPath | None = None
    key: LocalPath | None = None
    ca: LocalPath | None = None

    @model_validator(mode="after")
    def _check_key_has_certificate(self) -> Self:
        if self.key and not self.certificate:
            raise ValueError("a `key` needs its `certificate`")
        return self

    @property
    def files(self) -> Tls:
        """The same files, as `dicom_node` takes them."""
        return Tls(ca=self.ca, certificate=self.certificate, key=self.key)


class Sender(Section):
    """A `[[senders]]` entry: a peer that may send instances."""

    ae_title: AeTitle
    address: IPvAnyNetwork
    device: bool = False
    destinations: tuple[str, ...] | None = None


class Rule(Section):
    """A `[[rules]]` entry. Patterns take * and ?, and ignore letter case."""

    sender: str = "*"
    manufacturer: str = "*"
    manufacturer_model_name: str = "*"
    description: str = "*"
    analyse: Annotated[Literal["rcm", "dermoscopy", "ignore"] | None, _ANY_CASE] = None
    analyses: tuple[Annotated[str, _ANY_CASE], ...] | None = Field(None, min_length=1)
    pixel_um: PositiveFloat | None = None
    step_um: PositiveFloat | None = None
    destinations: tuple[str, ...] | None = None

    @model_validator(mode="before")
    @classmethod
    def _reject_model_key(cls, values: object) -> object:
        if isinstance(values, dict) and "model" in values:
            raise ValueError("the key `model` is now `manufacturer_model_name`; rename it")
        return values

    @field_validator("analyses")
    @classmethod
    def _check_analyses(
        cls, names: tuple[str, ...] | None, info: ValidationInfo
    ) -> tuple[str, ...] | None:
        for name in names or ():
            from worker.analyses.registry import ANALYSES  # most settings do without it

            if name not in ANALYSES:
                raise ValueError(f"there is no analysis {name!r}; use {', '.join(ANALYSES)}")
            modality, analyse = ANALYSES[name].modality, info.data.get("analyse")
            if analyse not in (None, modality):
                raise ValueError(f"{name} needs {modality} images, but `analyse` is {analyse!r}")
        return names


class DeliverableObject(StrEnum):
    """A value of a destination's `objects`."""

    SEG = ObjectType.SEG
    SR = ObjectType.SR
    SUMMARY = ObjectType.SUMMARY
    COPY = ObjectType.COPY


class Destination(Section):
    """A `[[destinations]]` entry: a peer that receives results."""

    address: str
    name: str = ""
    objects: tuple[Annotated[DeliverableObject, _ANY_CASE], ...] = Field(
        tuple(DeliverableObject), min_length=1
    )
    reference: Annotated[ReferenceTarget, _ANY_CASE] = ReferenceTarget.VIEWABLE
    research: bool = False
    paused: bool = False
    commitment: bool = False
    tls: TlsFiles | None = None
    authorization: SecretStr | None = None

    @field_validator("name")
    @classmethod
    def _default_to_peer_name(cls, name: str, info: ValidationInfo) -> str:
        address: str = info.data.get("address", "")
        return name or urlsplit(address).hostname or address.rpartition("@")[0]

    @model_validator(mode="after")
    def _check_address(self) -> Self:
        if isinstance(self.peer, WebPeer):
            url = urlsplit(self.address)
            if "@" in url.netloc or url.query:
                raise ValueError("put credentials in `authorization`, not in the address")
            if self.tls and url.scheme != "https":
                raise ValueError("`tls` needs an address that begins with https://")
            if self.commitment:
                raise ValueError("storage commitment needs an AET@HOST:PORT address")
        return self

    @property
    def purpose(self) -> Purpose:
        """Whom the results that it receives are for."""
        return Purpose.from_flag(self.research)

    @property
    def object_types(self) -> set[ObjectType]:
        """The object types that it receives, with the display copy that a SEG or SR references."""
        object_types = set(map(ObjectType, self.objects))
        needs_copy = (
            object_types & {ObjectType.SEG, ObjectType.SR}
            and self.reference is ReferenceTarget.VIEWABLE
        )
        return object_types | {ObjectType.COPY} if needs_copy else object_types

    @property
    def peer(self) -> Peer | WebPeer:
        """The parsed `address`, with its credentials."""
        tls = self.tls.files if self.tls else None
        if self.address.startswith(("http://", "https://")):
            secret = self.authorization
            return WebPeer(self.address, secret.get_secret_value() if secret else None, tls)
        parts = re.fullmatch(r"(.+)@\[?([^\s@\[\]]+)\]?:(\d{1,5})", self.address)
        if not parts or not 0 < int(parts[3]) < 65536:
            raise ValueError(
                "an address is AET@HOST:PORT, or the http(s) URL of a DICOMweb service"
            )
        return Peer(_check_ae_title(parts[1]), parts[2], int(parts[3]), tls)


class Limits(Section):
    """The `[limits]` table."""

    instance_mb: PositiveInt = ScpLimits.max_instance_bytes // 10**6
    megapixels: PositiveInt = ScpLimits.max_pixels // 10**6
    frames: PositiveInt = ScpLimits.max_frames
    associations: PositiveInt = ScpLimits.max_associations
    free_disk_mb: int = Field(ScpLimits.min_free_bytes // 10**6, ge=0)
    task_s: int = Field(600, gt=0, le=10**7)
    attempts: PositiveInt = 5


class Timing(Section):
    """The `[timing]` table."""

    quiet_s: Seconds = 5
    long_wait_s: Seconds = 60
    peer_timeout_s: Seconds = 30
    idle_association_s: Seconds = ScpLimits.idle_timeout_s
    lease_s: Seconds = 30
    longest_retry_s: Seconds = 900
    retry_days: Days = 7
    commitment_s: Seconds = 600
    shutdown_s: Seconds = 20
    leftovers_s: Seconds = 3600


class ConsoleSettings(Section):
    """The `[console]` table."""

    host: str = "127.0.0.1"
    port: Port = 11180
    tls: TlsFiles | None = None
    session_minutes: float = Field(30, gt=0, le=10**6)

    @model_validator(mode="after")
    def _require_tls_beyond_loopback(self) -> Self:
        if not is_loopback(self.host) and not (self.tls and self.tls.certificate):
            raise ValueError("serving other hosts needs a certificate and key in [console.tls]")
        return self

    @property
    def url(self) -> str:
        """The console's base URL."""
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{'https' if self.tls else 'http'}://{host}:{self.port}/"


class AuditSettings(Section):
    """The `[audit]` table."""

    key_dir: LocalPath | None = None
    repository: Annotated[str, AfterValidator(_check_host_and_port)] | None = None
    tls: TlsFiles = TlsFiles()


class Settings(Section):
    """All settings; docs/settings.md describes each."""

    data_dir: LocalPath = Path("dermnode-data")
    ae_title: AeTitle = "DERMNODE"
    host: str = "127.0.0.1"
    port: Port = 11112
    tls: TlsFiles | None = None
    database_url: (
        Annotated[SecretStr, _build_url_validator("postgresql", "postgres", "sqlite")] | None
    ) = None
    broker_url: Annotated[SecretStr, _build_url_validator("redis", "rediss")] | None = None
    broker_tls: TlsFiles | None = None
    workers: PositiveInt = Field(default_factory=lambda: min(os.process_cpu_count() or 1, 2))
    threads: PositiveInt = Field(default_factory=lambda: min(os.process_cpu_count() or 1, 4))
    retention_days: Days | None = None
    senders: tuple[Sender, ...] = ()
    rules: tuple[Rule, ...] = ()
    destinations: tuple[Destination, ...] = ()
    limits: Limits = Limits()
    timing: Timing = Timing()
    console: ConsoleSettings = ConsoleSettings()
    audit: AuditSettings = AuditSettings()

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        if not is_loopback(self.host) and not self.senders:
            raise ValueError(f"listening on {self.host} needs a list of [[senders]]")
        if self.tls and not self.tls.certificate:
            raise ValueError("[tls] needs a certificate and a key")
        names = [destination.name for destination in self.destinations]
        if len(set(names)) < len(names):
            raise ValueError("two destinations have the same name; give each its own `name`")
        entries: tuple[Sender | Rule, ...] = (*self.senders, *self.rules)
        for entry in entries:
            if unknown := set(entry.destinations or ()) - set(names):
                raise ValueError(f"no destination is named {min(unknown)!r}; there are {names}")
        return self

    @model_validator(mode="after")
    def _check_broker_tls(self) -> Self:
        url = self.broker_url.get_secret_value() if self.broker_url else ""
        # In kombu, any such parameter replaces all TLS options, including verification.
        if any(name.startswith("ssl") for name in parse_qs(url.partition("?")[2])):
            raise ValueError(
                "broker_url takes no ssl parameters: rediss:// always verifies the server;"
                " set `ca`, `certificate` and `key` under [broker_tls]"
            )
        if self.broker_tls and not url.startswith("rediss://"):
            raise ValueError("[broker_tls] needs a broker_url that begins with rediss://")
        return self

    def get_destination(self, name: str) -> Destination | None:
        """Return the destination with this name, or None."""
        return next((entry for entry in self.destinations if entry.name == name), None)

    @property
    def audit_key_dir(self) -> Path:
        """The directory of the audit chain's key and checkpoint."""
        return self.audit.key_dir or self.data_dir / "audit"
