"""The gRPC service `detectd.v1.Detector`.

After a change to detector.proto, run this from the project's root:

    uvx --python 3.11 --from grpcio-tools==1.62.3 --with "setuptools<80" python -m \\
        grpc_tools.protoc -Iclient --python_out=client --pyi_out=client --grpc_python_out=client \\
        client/detectd/v1/detector.proto

Later generators write code that refuses, or warns about, some of the protobuf versions we allow.
"""
