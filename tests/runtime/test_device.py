import shutil

import pytest

from detectd_runtime import device


@pytest.mark.skipif(shutil.which("nvidia-smi") is not None, reason="needs a machine with no GPU")
def test_without_a_driver_auto_says_why_and_gpu_refuses():
    assert device.choose("auto") == ("cpu", "no usable GPU: the NVIDIA driver is not installed", 0)
    with pytest.raises(device.DeviceError, match="driver is not installed"):
        device.choose("gpu")


@pytest.mark.gpu
def test_a_missing_plugin_library_is_named(monkeypatch, tmp_path):
    assert device.choose("gpu").device == "gpu"
    monkeypatch.setenv("DETECTD_PLUGINS", str(tmp_path))
    assert "detectd build-plugins" in device.choose("auto").reason
    with pytest.raises(device.DeviceError, match=r"libdetectd_plugins\.so is missing"):
        device.choose("gpu")
