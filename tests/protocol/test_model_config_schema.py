import subprocess
import sys

import pytest
from google.protobuf import descriptor_pb2, descriptor_pool
from tritonclient.grpc import model_config_pb2

from duetime.protocol.model_config_schema import ModelConfig
from duetime.protocol.protobuf import Schema


def facts_of(file):
    """Every field and enum value in a file, by full name."""
    proto = descriptor_pb2.FileDescriptorProto.FromString(file.serialized_pb)
    facts = {}

    def visit(scope, messages, enums):
        for enum in enums:
            facts.update({f"{scope}.{enum.name}.{value.name}": value.number for value in enum.value})
        for message in messages:
            name = f"{scope}.{message.name}"
            facts[name] = message.options.map_entry
            for field in message.field:
                oneof = message.oneof_decl[field.oneof_index].name if field.HasField("oneof_index") else None
                facts[f"{name}.{field.name}"] = field.number, field.label, field.type, field.type_name, oneof
            visit(name, message.nested_type, message.enum_type)

    visit(proto.package, proto.message_type, proto.enum_type)
    return facts


def test_every_field_and_enum_value_is_tritons():
    ours, theirs = facts_of(ModelConfig.DESCRIPTOR.file), facts_of(model_config_pb2.DESCRIPTOR)
    assert "inference.ModelConfig.ParametersEntry.value" in ours
    assert ours == {name: theirs.get(name) for name in ours}


def test_tritonclient_reads_what_we_write():
    config = ModelConfig(
        max_batch_size=8,
        input=[{"name": "x", "data_type": "TYPE_FP32", "dims": [-1, 4]}],
        parameters={"threads": {"string_value": "2"}},
        dynamic_batching={},
    )
    read = model_config_pb2.ModelConfig.FromString(config.SerializeToString())
    assert (read.max_batch_size, read.input[0].dims) == (8, [-1, 4])
    assert read.parameters["threads"].string_value == "2"
    assert read.WhichOneof("scheduling_choice") == "dynamic_batching"


def test_tables_share_types_across_packages_and_stay_out_of_the_default_pool():
    common = Schema(
        "test.common",
        enums={"Size": {"SMALL": 0, "LARGE": 1}},
        messages={
            "Price": ["optional bool taxed = 3", "int64 cents = 1 in amount", "bool free = 2 in amount"]
        },
    )
    orders = Schema(
        "test.orders",
        imports=[common],
        messages={
            "Order": ["repeated Line lines = 1", "map<string, test.common.Price> added_extras = 2"],
            "Order.Line": ["common.Size size = 1", "optional string note = 2"],
        },
    )
    sent = orders["Order"](lines=[{"size": "LARGE", "note": ""}, {}], added_extras={"bag": {"cents": 0}})
    order = orders["Order"].FromString(sent.SerializeToString())
    assert [(line.size, line.HasField("note")) for line in order.lines] == [(1, True), (0, False)]
    assert order.added_extras["bag"].WhichOneof("amount") == "cents"
    with pytest.raises(KeyError):
        descriptor_pool.Default().FindMessageTypeByName("test.orders.Order")


@pytest.mark.parametrize(
    ("row", "cause"), [("int64 dims", "cannot read 'int64 dims'"), ("Missing x = 1", "no type Missing")]
)
def test_a_faulty_row_is_named(row, cause):
    with pytest.raises(ValueError, match=cause):
        Schema("test.faulty", {"Message": [row]})


def test_the_schema_does_not_need_grpcio():
    code = "import sys, duetime.protocol.model_config_schema; print('grpc' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"
