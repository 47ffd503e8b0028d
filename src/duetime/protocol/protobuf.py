"""Protobuf message classes built from hand-written tables, with no generated code.

tritonclient, kserve and mlserver each register the protocol's names in protobuf's default pool, where a
second copy is an error. These classes live in a private pool, so they can share a process with any of them.

    COMMON = Schema(
        "shop",
        enums={"Size": {"SMALL": 0, "LARGE": 1}},
        messages={"Price": ["int64 cents = 1 in amount", "bool free = 2 in amount"]},
    )
    ORDERS = Schema(
        "shop",
        imports=[COMMON],
        messages={
            "Order": ["repeated Line lines = 1", "map<string, Price> extras = 2", "optional string note = 3"],
            "Order.Line": ["string item = 1", "Size size = 2"],
            "Ping": [],
        },
    )
    order = ORDERS["Order"](note="")

A field reads as in a proto3 file, and `in NAME` puts it in that oneof. A dotted name nests a message or an
enum in a message listed before it. A type is looked up from the innermost scope outwards, as protoc does.
"""

import itertools
import re
from collections.abc import Mapping, Sequence
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

_Field = descriptor_pb2.FieldDescriptorProto
_Message = descriptor_pb2.DescriptorProto

_SCALARS = {
    name.removeprefix("TYPE_").lower(): kind
    for name, kind in _Field.Type.items()
    if kind not in (_Field.TYPE_MESSAGE, _Field.TYPE_ENUM, _Field.TYPE_GROUP)
}
_ROW = re.compile(
    r"(?:(?P<label>repeated|optional) )?(?:map<(?P<key>\w+), (?P<value>[\w.]+)>|(?P<type>[\w.]+))"
    r" (?P<name>\w+) = (?P<number>\d+)(?: in (?P<oneof>\w+))?"
)
_POOL = descriptor_pool.DescriptorPool()
_FILE_NUMBERS = itertools.count(1)


class Schema:
    """One table of messages and enums. Index it by a message's name to get the class."""

    def __init__(
        self,
        package: str,
        messages: Mapping[str, Sequence[str]],
        *,
        enums: Mapping[str, Mapping[str, int]] | None = None,
        imports: Sequence["Schema"] = (),
    ) -> None:
        self.package = package
        self._file_name = f"duetime/{package}.{next(_FILE_NUMBERS)}.proto"
        enums = enums or {}
        self._kinds = {f"{package}.{name}": _Field.TYPE_MESSAGE for name in messages}
        self._kinds |= {f"{package}.{name}": _Field.TYPE_ENUM for name in enums}
        self._visible = dict(self._kinds)

        file = descriptor_pb2.FileDescriptorProto(name=self._file_name, package=package, syntax="proto3")
        for other in imports:
            file.dependency.append(other._file_name)
            self._visible |= other._kinds
        built: dict[str, _Message] = {}
        for name, rows in messages.items():
            parent, _, short = name.rpartition(".")
            built[name] = (built[parent].nested_type if parent else file.message_type).add(name=short)
            self._add_fields(built[name], f"{package}.{name}", rows)
        for name, values in enums.items():
            parent, _, short = name.rpartition(".")
            enum = (built[parent].enum_type if parent else file.enum_type).add(name=short)
            for label, number in values.items():
                enum.value.add(name=label, number=number)
        _POOL.AddSerializedFile(file.SerializeToString())

    def __getitem__(self, name: str) -> Any:
        return message_factory.GetMessageClass(_POOL.FindMessageTypeByName(f"{self.package}.{name}"))

    def _add_fields(self, message: _Message, scope: str, rows: Sequence[str]) -> None:
        oneofs: dict[str, list[_Field]] = {}
        optionals: dict[str, list[_Field]] = {}
        for text in rows:
            row = _ROW.fullmatch(text)
            if row is None:
                raise ValueError(f"{scope}: cannot read {text!r}; write it like 'repeated int64 dims = 4'")
            name, number = row["name"], int(row["number"])
            if row["key"]:
                field = self._add_map(message, scope, name, number, row["key"], row["value"])
            else:
                field = self._add_field(message, scope, name, number, row["type"])
            if row["label"] == "repeated":
                field.label = _Field.LABEL_REPEATED
            elif row["label"] == "optional":
                field.proto3_optional = True
                optionals[f"_{name}"] = [field]
            elif row["oneof"]:
                oneofs.setdefault(row["oneof"], []).append(field)
        # Presence is a oneof with one member, and protobuf wants those after the real ones.
        for index, (name, members) in enumerate((oneofs | optionals).items()):
            message.oneof_decl.add(name=name)
            for field in members:
                field.oneof_index = index

    def _add_map(self, message: _Message, scope: str, name: str, number: int, key: str, value: str) -> _Field:
        entry = message.nested_type.add(name="".join(map(str.capitalize, name.split("_"))) + "Entry")
        entry.options.map_entry = True
        self._add_field(entry, scope, "key", 1, key)
        self._add_field(entry, scope, "value", 2, value)
        return message.field.add(
            name=name,
            number=number,
            label=_Field.LABEL_REPEATED,
            type=_Field.TYPE_MESSAGE,
            type_name=f".{scope}.{entry.name}",
        )

    def _add_field(self, message: _Message, scope: str, name: str, number: int, type_name: str) -> _Field:
        field = message.field.add(name=name, number=number, label=_Field.LABEL_OPTIONAL)
        if type_name in _SCALARS:
            field.type = _SCALARS[type_name]
            return field
        parts = scope.split(".")
        for depth in range(len(parts), -1, -1):
            full_name = ".".join([*parts[:depth], type_name])
            if full_name in self._visible:
                field.type = self._visible[full_name]
                field.type_name = f".{full_name}"
                return field
        raise ValueError(f"{scope}.{name}: no type {type_name}; define it, or list its table in imports")
