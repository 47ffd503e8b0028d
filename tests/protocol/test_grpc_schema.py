"""Every field and value in the hand-written tables is one of the stock clients', with the same number."""

import pytest
from google.protobuf import descriptor_pb2, descriptor_pool
from grpc_health.v1 import health_pb2
from tritonclient.grpc import service_pb2

from duetime.protocol.grpc_schema import HEALTH, HEALTH_SERVICE, INFERENCE, INFERENCE_SERVICE


def messages(parents):
    for message in parents:
        yield message
        yield from messages(message.nested_types)


def fields(message):
    described = descriptor_pb2.DescriptorProto()
    message.CopyToProto(described)
    return {
        (f.name, f.number, f.type, f.label, f.type_name, f.HasField("oneof_index")) for f in described.field
    }


def values(message):
    return {(enum.name, value.name, value.number) for enum in message.enum_types for value in enum.values}


@pytest.mark.parametrize("member", [INFERENCE["ModelInferRequest"], HEALTH["HealthCheckRequest"]])
def test_the_tables_agree_with_the_stock_descriptors(member):
    for ours in messages(member.DESCRIPTOR.file.message_types_by_name.values()):
        stock = descriptor_pool.Default().FindMessageTypeByName(ours.full_name)
        assert ours is not stock
        assert fields(ours) <= fields(stock), ours.full_name
        assert values(ours) == values(stock), ours.full_name


def test_the_services_have_the_stock_names():
    assert service_pb2.DESCRIPTOR.services_by_name["GRPCInferenceService"].full_name == INFERENCE_SERVICE
    assert health_pb2.DESCRIPTOR.services_by_name["Health"].full_name == HEALTH_SERVICE
