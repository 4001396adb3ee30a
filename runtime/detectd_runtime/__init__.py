"""What runs inside Triton: the runners and the NumPy operators."""
