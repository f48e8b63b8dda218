"""The optional libraries that a configuration needs in order to run."""

from importlib.util import find_spec

from dripgate.config.settings import Config
from dripgate.errors import OperatorError

# Each package comes before its modules, which cannot be looked for without it.
GRPC_MODULES = ("grpc", "google", "google.protobuf")


def require_extras(config: Config) -> None:
    if any(each.is_grpc for each in config.listen) and not all(map(find_spec, GRPC_MODULES)):
        raise OperatorError(
            "decide_for: envoy_grpc needs grpcio and protobuf. "
            "Install dripgate with its extra grpc, as in: pip install '.[grpc]'"
        )
