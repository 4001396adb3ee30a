from importlib.resources import files

import pytest
from google.protobuf.descriptor_pb2 import FileDescriptorProto, FileDescriptorSet
from grpc_tools import protoc

from detectd import schema
from detectd.v1 import detector_pb2, detector_pb2_grpc


def test_generated_code_matches_the_proto(tmp_path):
    root, compiled = files("detectd").parent, tmp_path / "descriptors"
    assert protoc.main(["", f"-I{root}", f"-o{compiled}", "detectd/v1/detector.proto"]) == 0
    [expected] = FileDescriptorSet.FromString(compiled.read_bytes()).file
    for message in expected.message_type:
        for field in message.field:
            field.ClearField("json_name")

    assert FileDescriptorProto.FromString(detector_pb2.DESCRIPTOR.serialized_pb) == expected
    for method in expected.service[0].method:
        assert hasattr(detector_pb2_grpc.DetectorServicer, method.name)


@pytest.mark.parametrize(
    ("message", "reply"),
    [("DetectResponse", "Result")]
    + [(name, name) for name in ("Detection", "Box", "Size", "Polygon", "Model", "Defaults")],
)
def test_grpc_and_rest_have_the_same_fields(message, reply):
    fields = getattr(detector_pb2, message).DESCRIPTOR.fields_by_name
    assert set(fields) == set(getattr(schema, reply).model_fields)
