"""Prints what other projects' clients get from a server: URL KEY MODEL IMAGE."""

import json
import sys
from pathlib import Path
from urllib.parse import urlsplit

from deepstack.core import DeepstackObject
from inference_sdk import InferenceConfiguration, InferenceHTTPClient

url, key, model, image = sys.argv[1:]
address = urlsplit(url)
deepstack = [
    DeepstackObject(address.hostname, address.port, key, 60, custom_model=name).detect(
        Path(image).read_bytes()
    )
    for name in ("", model)
]

client = InferenceHTTPClient(api_url=url, api_key=key)
client.configure(
    InferenceConfiguration(confidence_threshold=0.2, iou_threshold=0.5, max_batch_size=2)
)
roboflow = [client.infer(image, model_id=name) for name in (f"{model}/1", f"{model}/7")]
roboflow += client.infer([image, image], model_id=model)
roboflow.append(client.select_api_v0().infer(image, model_id=f"{model}/1"))
json.dump({"deepstack": deepstack, "roboflow": roboflow}, sys.stdout)
