import subprocess
import sys

import pytest

CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,"
CHECKS += "response_schema_conformance,response_headers_conformance"

# Random bytes are never an image, so some bodies are swapped for one.
HOOKS = """
import base64, itertools, pathlib, schemathesis

image = pathlib.Path("photo.jpg").read_bytes()
turns = itertools.cycle([True, False, False])

@schemathesis.hook
def before_call(context, case, kwargs):
    text, body = base64.b64encode(image).decode(), case.body
    if not next(turns):
        return
    if case.media_type == "application/octet-stream":
        case.body = image
    elif case.media_type == "text/plain":
        case.body = text
    elif isinstance(body, dict) and "model_id" in body:
        body.update(model_id="yolo-fastest-1.1", image={"type": "base64", "value": text})
    elif isinstance(body, dict):
        for field in body.keys() & {"image", "file"}:
            body[field] = text if case.media_type == "application/json" else image
"""
CONFIG = """
hooks = "hooks.py"
[parameters]
"path.name" = "yolo-fastest-1.1"
"""


@pytest.mark.slow
@pytest.mark.timeout(1800)
@pytest.mark.parametrize("config", ["", CONFIG], ids=["as generated", "with a model and a photo"])
def test_schemathesis_finds_no_500_and_no_reply_outside_the_schema(
    server, shared, tmp_path, config
):
    (tmp_path / "photo.jpg").write_bytes((shared / "formats/hopper.jpg").read_bytes())
    (tmp_path / "hooks.py").write_text(HOOKS)
    (tmp_path / "schemathesis.toml").write_text(config)
    command = [sys.executable, "-m", "schemathesis.cli", "run", f"{server.url}/openapi.json"]
    command += ["--checks", CHECKS, "--seed", "1", "--max-examples", "30"]
    command += ["--suppress-health-check", "all", "--request-timeout", "120"]
    subprocess.run(command, cwd=tmp_path, check=True)
