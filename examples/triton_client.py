"""Ask a model for detections through Triton's own client, with no gateway in between.

    detectd triton yolov4-tiny.cfg
    python examples/triton_client.py 127.0.0.1:8001 yolov4-tiny photo.jpg

It needs detectd's [server] extra. The gateway's checks and limits do not apply on this way in.
"""

import json
import sys

import numpy as np
import tritonclient.grpc as triton
from PIL import Image, ImageOps

from detectd_runtime import geometry, wire
from detectd_runtime.manifest import Manifest


def tensor(name: str, content: bytes) -> triton.InferInput:
    described = triton.InferInput(name, [1, len(content)], "UINT8")
    described.set_data_from_numpy(np.frombuffer(content, np.uint8)[None])
    return described


def main(address: str, model: str, path: str) -> None:
    with Image.open(path) as stored:
        image = ImageOps.exif_transpose(stored).convert("RGB")

    with triton.InferenceServerClient(address) as client:
        # The labels, the input size and the resize rule travel in the model's configuration.
        parameters = client.get_model_config(model).config.parameters
        manifest = Manifest.model_validate_json(parameters["manifest"].string_value)

        # Every runner takes RGB pixels of any size. One whose `wire.RunnerInfo` says
        # `decodes_jpeg` also takes a JPEG file's bytes, as `wire.Form.JPEG`.
        item = wire.Item(
            data=image.tobytes(),
            form=wire.Form.PIXELS,
            width=image.width,
            height=image.height,
            orientation=1,
            crop=geometry.Rect(0, 0, *image.size),
            placement=geometry.place(manifest, *image.size),
            options=wire.Options(max_detections=100, **manifest.defaults.model_dump()),
        )
        table = wire.pack_table(manifest, [item], offsets=[0])
        reply = client.infer(
            model,
            [tensor(wire.DATA, bytes(item.data)), tensor(wire.TABLE, table)],
            outputs=[triton.InferRequestedOutput(wire.FOUND)],
        )

    [found] = wire.unpack_found(manifest, [item], reply.as_numpy(wire.FOUND).tobytes())
    if found.status != wire.Status.OK:
        sys.exit(f"the model refused the image: {found.status.name}")
    boxes = geometry.to_image(found.detections[:, :4], item.crop, item.placement)
    for box, (score, class_id) in zip(boxes, found.detections[:, 4:].tolist(), strict=True):
        label = manifest.labels[int(class_id)]
        print(json.dumps({"label": label, "score": round(score, 4), "box": box.round(1).tolist()}))


if __name__ == "__main__":
    if len(sys.argv) != 4:
        sys.exit(__doc__)
    main(*sys.argv[1:])
