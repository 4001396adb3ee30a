from detectd_runtime.triton_model import TritonPythonModel  # noqa: F401
