"""Fields of the access log that can never have a value."""

from collections.abc import Iterator

from dripgate.config.warnings.bodies import body_variables_of
from dripgate.engine.policy import Policy, reads_llm_usage, variables_behind
from dripgate.engine.variables import BODY_FIELDS, LLM_ESTIMATE, LLM_USAGE, built_in


def about_fields(policy: Policy) -> Iterator[str]:
    for field, template in policy.log_fields.items():
        for variable in sorted(variables_behind(template.variables, policy.maps)):
            if cause := _why_unknown(variable, policy):
                yield f"access_log: the field {field} never has ${variable}, as {cause}."


def _why_unknown(variable: str, policy: Policy) -> str | None:
    found, routes = built_in(variable), policy.routes
    if found is BODY_FIELDS and not any(body_variables_of(each, policy) for each in routes):
        return "a body is read only where a zone or a rule needs it"
    if found is LLM_ESTIMATE and not any(variable in body_variables_of(r, policy) for r in routes):
        return "it is worked out only where a zone or a rule needs it"
    if found in LLM_USAGE and not any(reads_llm_usage(r.variables, policy.maps) for r in routes):
        return "an answer's usage is read only where a cost needs it"
    return None
