"""detectd beside two other Triton deployments, from upload to JSON."""
