"""The settings that decide where results go, which all processes of one database must share."""

from typing import Any

from db.database import Database
from db.services import list_services
from worker.config.schema import Destination, Rule, Sender, Settings
from worker.storage.liveness import is_running

type Routing = dict[str, Any]


def dump_routing(settings: Settings) -> Routing:
    """Return `destinations`, `rules` and `senders` as JSON values, without `authorization`."""
    return settings.model_dump(
        mode="json",
        include={"destinations", "rules", "senders"},
        exclude={"destinations": {"__all__": {"authorization"}}},
    )


def find_differences(first: Routing, second: Routing) -> list[str]:
    """Return the names of the settings that differ.

    The order of destinations and the paths of their TLS files may vary between hosts.
    """

    def normalise_routing(routing: Routing) -> Routing:
        destinations = {
            destination["name"]: destination | {"tls": destination["tls"] is not None}
            for destination in routing["destinations"]
        }
        return routing | {"destinations": destinations}

    first, second = normalise_routing(first), normalise_routing(second)
    return [name for name in sorted(first) if first[name] != second.get(name)]


def describe_destinations(routing: Routing) -> str:
    """Return the destinations' addresses and flags, for a message."""
    descriptions = (
        destination["address"]
        + "".join(f" ({flag})" for flag in ("research", "paused") if destination[flag])
        for destination in routing["destinations"]
    )
    return ", ".join(descriptions) or "no destination"


def resolve_routing(settings: Settings, database: Database) -> Settings:
    """Return `settings` with the running node's routing, which `serve --send-to` may have set.

    While no node runs, settings without destinations take the routing of the last one that ran.
    """
    with database.read() as session:
        services = list_services(session)
    running = [service for service in services if is_running(service, settings.data_dir)]
    candidates = running or ([] if settings.destinations else services)
    if not candidates or not find_differences(candidates[0].routing, dump_routing(settings)):
        return settings
    routing = candidates[0].routing
    return settings.model_copy(
        update={
            "destinations": tuple(
                _load_destination(values, settings) for values in routing["destinations"]
            ),
            "rules": tuple(map(Rule.model_validate, routing["rules"])),
            "senders": tuple(map(Sender.model_validate, routing["senders"])),
        }
    )


def _load_destination(values: dict[str, Any], settings: Settings) -> Destination:
    """Credentials come from the local destination with the same name and address, if any."""
    local = settings.get_destination(values["name"])
    if local and local.address == values["address"]:
        values = values | {"authorization": local.authorization, "tls": local.tls or values["tls"]}
    return Destination.model_validate(values)
