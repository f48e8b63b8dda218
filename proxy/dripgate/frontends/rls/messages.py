"""The messages of `rls.proto`, built at import. Generated code would pin protobuf's version."""

import re
from importlib.resources import files
from typing import Any

from google.protobuf.descriptor_pb2 import FieldDescriptorProto, FileDescriptorProto
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message_factory import GetMessageClass

PACKAGE = "envoy.service.ratelimit.v3"
SERVICE = f"{PACKAGE}.RateLimitService"
HEALTH_SERVICE = "grpc.health.v1.Health"

OK, OVER_LIMIT = 1, 2
SERVING = 1

# All the syntax that the file uses.
MESSAGE = re.compile(r"^message (\w+) \{(.*?)^\}", re.MULTILINE | re.DOTALL)
FIELD = re.compile(r"^  (repeated )?(\w+) (\w+) = (\d+);", re.MULTILINE)


def _compile(source: str) -> DescriptorPool:
    file = FileDescriptorProto(name="rls.proto", package=PACKAGE, syntax="proto3")
    for message_name, body in MESSAGE.findall(source):
        message = file.message_type.add(name=message_name)
        for repeated, kind, name, number in FIELD.findall(body):
            field = message.field.add(name=name, number=int(number))
            field.label = field.LABEL_REPEATED if repeated else field.LABEL_OPTIONAL
            if kind.islower():
                field.type = FieldDescriptorProto.Type.Value(f"TYPE_{kind.upper()}")
            else:
                field.type, field.type_name = field.TYPE_MESSAGE, f".{PACKAGE}.{kind}"
    pool = DescriptorPool()
    pool.Add(file)
    return pool


_POOL = _compile(files(__package__).joinpath("rls.proto").read_text())


def _message_class(name: str) -> Any:
    return GetMessageClass(_POOL.FindMessageTypeByName(f"{PACKAGE}.{name}"))


RateLimitRequest = _message_class("RateLimitRequest")
RateLimitResponse = _message_class("RateLimitResponse")
HealthCheckRequest = _message_class("HealthCheckRequest")
HealthCheckResponse = _message_class("HealthCheckResponse")
