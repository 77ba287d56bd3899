"""Plain functions and types that the server and the converter share. Nothing here knows gRPC or asyncio.

Both import this package before onnxruntime, so it is where that library's telemetry is turned off.
"""

import os
import sys

os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
if os.environ.get("ORT_DISABLE_TELEMETRY") != "0":
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    if loaded := sys.modules.get("onnxruntime"):  # The user's program came first, and the variable has been read.
        loaded.disable_telemetry_events()
