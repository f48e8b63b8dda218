"""dripgate's listeners in the place of nginx's, and how it finds the client's address."""

from pathlib import Path

from dripgate.config.problems import BadValueError
from dripgate.config.values import parse_header_name
from dripgate.offline.nginx.ranges import parse_range
from dripgate.offline.nginx.report import ImportReport
from dripgate.offline.nginx.sites import Listens, Site
from dripgate.offline.nginx.tree import Directive, Settings, UntranslatableError
from dripgate.offline.nginx.writer import config_error_in
from dripgate.sockets import SocketAddress

REAL_IP = ("set_real_ip_from", "real_ip_header", "real_ip_recursive")
_EVERY_INTERFACE = ("0.0.0.0", "::")
_PARAMETERS = ("default_server", "default", "ssl", "proxy_protocol", "ipv6only")


def client_settings(site: Site, report: ImportReport) -> Settings:
    """Returns `trusted_proxies` and its header. dripgate has one pair for all its routes."""
    trusting = (each for each in site.servers if each.inherited("set_real_ip_from"))
    if not (reference := next(trusting, None)):
        return {}
    _compare_real_ip(site, reference, report)
    trusted = []
    for directive in reference.inherited("set_real_ip_from"):
        try:
            trusted.append(str(parse_range(directive.args[0])))
        except BadValueError:
            report.note(directive, "only addresses and ranges can be trusted, so it is left out.")
    if not trusted:
        return {}
    return {"trusted_proxies": trusted, "client_ip_header": _header(reference, report)}


def _header(server: Directive, report: ImportReport) -> str:
    if not (given := server.setting("real_ip_header")):
        return "X-Real-IP"
    try:
        header = parse_header_name(given.args[0])
    except BadValueError:
        report.note(given, "no header has this name, so none is believed.")
        return "none"
    if header.lower() == "x-forwarded-for" and not server.is_on("real_ip_recursive"):
        risk = "A client inside a trusted range can then choose its address."
        report.note(
            given, f"dripgate skips every trusted hop, as real_ip_recursive on does. {risk}"
        )
    return "none" if header == "proxy_protocol" else header


def _compare_real_ip(site: Site, reference: Directive, report: ImportReport) -> None:
    """Carries over the settings that agree with those of `reference`, and reports the others."""

    def in_force(block: Directive) -> list[Directive]:
        return [each for name in REAL_IP for each in block.inherited(name)]

    wanted = [each.args for each in in_force(reference)]
    text = f"every route now finds the client's address as the server at {reference.place} does."
    for server in site.servers:
        for block in (server, *(each for each in server.walk() if each.own(*REAL_IP))):
            if [each.args for each in in_force(block)] == wanted:
                report.carry(*in_force(block))
            else:
                for differing in block.own(*REAL_IP) or [block]:
                    report.note(differing, text)


def has_tls(listens: Listens, site: Site) -> bool:
    return any("ssl" in each.args[1:] for each in listens.values()) or site.default.is_on("ssl")


def listeners(site: Site, folder: Path, trusts_proxies: bool, report: ImportReport) -> list[object]:
    """Returns the entries of `listen`.

    One that cannot be set up as it was is left out, and never opened in plain text.
    """
    found: list[object] = []
    for address, listens in site.addresses.items():
        for each in listens.values():
            report.carry(each)
            report.note_parameters(each, (o for o in each.options(1) if o not in _PARAMETERS))
        wildcard = SocketAddress(_EVERY_INTERFACE[":" in address.host], address.port)
        if address != wildcard and wildcard in site.addresses:
            continue
        listen = listens[site.default]
        flags = {flag for each in listens.values() for flag in each.args[1:]}
        settings: Settings = {}
        if "ipv6only=off" in flags:
            report.note(listen, f"{address} takes only IPv6 now; add 0.0.0.0:{address.port}.")
        if "proxy_protocol" in flags:
            if not trusts_proxies:
                report.note(listen, f"{address} is left out: PROXY headers need set_real_ip_from.")
                continue
            if site.default.value("real_ip_header", "") != "proxy_protocol":
                report.note(listen, "dripgate takes the address in a PROXY header for the peer's.")
            settings["proxy_protocol"] = True
        if has_tls(listens, site):
            try:
                settings["tls"] = _certificate(site, folder, report)
            except UntranslatableError as error:
                report.note(listen, f"{address} is left out until you add it with its tls. {error}")
                continue
        found.append({"address": str(address), **settings} if settings else str(address))
    return found


def _certificate(site: Site, folder: Path, report: ImportReport) -> Settings:
    cert, key = (
        site.default.value(name, "") for name in ("ssl_certificate", "ssl_certificate_key")
    )
    if not (cert and key) or "$" in cert + key or key.startswith(("data:", "engine:")):
        raise UntranslatableError("Its default server names no certificate and key files.")
    tls: Settings = {"cert": str(folder / cert), "key": str(folder / key)}
    if config_error := config_error_in({"listen": [{"address": "443", "tls": tls}]}):
        raise UntranslatableError(config_error)
    report.carry(site.default.setting("ssl"))
    for server in site.servers:
        keys = server.inherited("ssl_certificate_key")
        for other in (*server.inherited("ssl_certificate"), *keys):
            if other.args[0] in (cert, key):
                report.carry(other)
            else:
                report.note(other, "a listener has one certificate, which is the default server's.")
    return tls
