"""Configurations that are valid, but probably not what was meant.

`check` prints these warnings, and the proxy logs them each time that it loads the file. So they
quote no secret, and finding them waits for no network.
"""

from dripgate.config.policy import policy_of
from dripgate.config.settings import Config
from dripgate.config.warnings import (
    access_log,
    bodies,
    clients,
    costs,
    deny,
    gateways,
    jwt,
    loops,
    overload,
    plans,
    preflights,
    regexes,
    routes,
    usage,
    zones,
)


def warnings_for(config: Config) -> list[str]:
    policy = policy_of(config)
    found = [
        *config.spelling_warnings,
        *zones.about_rules(policy),
        *zones.about_keys(config, policy),
        *zones.about_conditions(config, policy),
        *plans.about_plans(config, policy),
        *costs.about_costs(policy),
        *usage.about_usage(config, policy),
        *deny.about_deny_rules(policy),
        *bodies.about_bodies(config, policy),
        *access_log.about_fields(policy),
        *jwt.about_jwt(config, policy),
        *preflights.about_preflights(config, policy),
        *clients.about_client_controlled_keys(policy),
        *clients.about_forwarding_headers(config, policy),
        *clients.about_proxies(config),
        *overload.about_queues(config, policy),
        *gateways.about_gateways(config, policy),
        *regexes.about_regexes(config, policy),
        *routes.about_hosts(config),
        *loops.about_loops(config),
        *routes.about_unused(config, policy),
    ]
    return list(dict.fromkeys(found))
