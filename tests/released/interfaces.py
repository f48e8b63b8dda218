"""The public interfaces, each with the function that observes it from outside.

An observer takes the environment that selects the code to run, and an empty folder. It returns a
set of facts. A release's facts are its fixture NAME.txt, and today's must include them all. So when
an observer is extended for a new feature, it must keep all that it does now.
"""

from tests.released import offline, serving

INTERFACES = {
    "commands": offline.observe_commands,
    "simulate": offline.observe_simulate,
    "admin": serving.observe_admin,
    "metrics": serving.observe_metrics,
    "access-log": serving.observe_access_log,
}
