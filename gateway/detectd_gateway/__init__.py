"""The REST and gRPC gateway, and the supervision of Triton."""
