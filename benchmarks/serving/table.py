"""Which figures are compared, and the project's goals for them."""

import os

from benchmarks.figures import Row

CUDA, CPU = "four cores, CUDA decoder", "four cores, CPU decoding"

ROWS = [
    *(
        Row(f"CUDA decoder, {load}", f"bare nvJPEG, {load}", "≥ 1")
        for load in ("1 x batch 1", "1 x batch 8", "1 x batch 32", "4 x batch 32")
    ),
    Row(CUDA, CPU, "≥ 5"),
    Row(f"{CUDA}, 1080p", f"{CPU}, 1080p", "≥ 5"),
    Row("detectd", "bare nvJPEG", "≥ 0.85"),
    Row("detectd", "C", "≥ 2"),
    Row("two services", "bare nvJPEG", "≥ 0.75"),
    Row("runner, CPU ms a request", goal="≤ 0.10"),
    Row("detectd, open loop, p99 ms", goal="≤ 20"),
    Row("detectd, open loop, failed", goal="0"),
    Row("two services", "detectd"),
    Row("detectd", "detectd, JPEG engines"),
    *(Row(f"{count} workers", "detectd") for count in range(1, os.cpu_count() + 1)),
    Row("detectd", "A"),
    Row("detectd", "B"),
    Row("detectd, 1080p", "bare nvJPEG, 1080p"),
    Row("detectd, 1080p", "B, 1080p"),
    Row("detectd, 1080p", "C, 1080p"),
    Row(CPU, "B, four cores"),
    Row("detectd, one at a time, p50 ms", "B, one at a time, p50 ms"),
    Row("detectd, batch route", "bare nvJPEG"),
    Row("detectd, stream", "bare nvJPEG"),
    Row("detectd, tuned", "bare engine"),
    *(Row("YOLOv8n", f"{kind}, YOLOv8n") for kind in "ABC"),
    Row("YOLOv8n", "YOLOv8n without passes"),
    Row("YOLOv8n in INT8", "YOLOv8n without passes"),
    Row("YOLOv8n-seg with masks", "A, YOLOv8n-seg with masks"),
    Row("DETR", "bare engine, DETR"),
    Row("YOLOv3-SPP", "bare engine, YOLOv3-SPP"),
]
