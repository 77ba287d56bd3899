"""The least that a grpcio server can do for a call: no parsing, checks, limits or metrics. It listens on loopback.

It shows how fast a server on grpcio could be. A request is one image's tensor or JPEG file, and nothing else.
"""

import asyncio
import gc
import os
import sys

import grpc
import numpy as np
import onnxruntime
import simplejpeg
import uvloop

path, port = sys.argv[1:]
os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
session = onnxruntime.InferenceSession(path, options)


async def tensor(request, context):
    return session.run(None, {"image": np.frombuffer(request, np.float32).reshape(1, 3, 50, 50)})[0].tobytes()


async def jpeg(request, context):
    image = np.divide(simplejpeg.decode_jpeg(request).transpose(2, 0, 1), np.float32(255), order="C")
    return session.run(None, {"image": image[None]})[0].tobytes()


async def main():
    server = grpc.aio.server()
    handlers = {handler.__name__: grpc.unary_unary_rpc_method_handler(handler) for handler in (tensor, jpeg)}
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("bare", handlers)])
    server.add_insecure_port(f"127.0.0.1:{port}")
    await server.start()
    gc.disable()
    await asyncio.Future()


uvloop.run(main())
