"""Triton, through nvidia-pytriton, around an onnxruntime session. It listens on loopback."""

import os
import sys
import sysconfig

import cv2
import numpy as np
import onnxruntime
from pytriton.decorators import batch
from pytriton.model_config import ModelConfig, Tensor
from pytriton.triton import Triton, TritonConfig

# Triton's Python back end must find this interpreter's own libpython, and not the system's.
os.environ["LD_LIBRARY_PATH"] = sysconfig.get_config_var("LIBDIR")
path, batching, port, http_port, _ = sys.argv[1:]
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
session = onnxruntime.InferenceSession(path, options)


@batch
def infer(image):
    return {"scores": session.run(None, {"image": image})[0]}


@batch
def decode_and_infer(image_bytes):
    images = [cv2.imdecode(np.frombuffer(file, np.uint8), cv2.IMREAD_COLOR_RGB) for file in image_bytes.ravel()]
    image = np.stack(images).transpose(0, 3, 1, 2) / np.float32(255)
    return {"scores": session.run(None, {"image": np.ascontiguousarray(image)})[0]}


addresses = {"grpc_address": "127.0.0.1", "http_address": "127.0.0.1", "allow_metrics": False}
with Triton(config=TritonConfig(grpc_port=int(port), http_port=int(http_port), **addresses)) as triton:
    inputs, outputs = [Tensor((3, 50, 50), np.float32, "image")], [Tensor((2,), np.float32, "scores")]
    config = ModelConfig(max_batch_size=32 if batching == "batched" else 1)
    triton.bind("cnn", infer, inputs, outputs, config=config)
    triton.bind("jpeg", decode_and_infer, [Tensor((1,), object, "image_bytes")], outputs, config=config)
    triton.serve()
