"""MLServer around an onnxruntime session, in one process. It listens on loopback."""

import asyncio
import sys

import onnxruntime
import uvloop
from mlserver import MLModel, MLServer, ModelSettings, Settings
from mlserver.codecs import NumpyCodec
from mlserver.types import InferenceResponse

path, batching, port, http_port, _ = sys.argv[1:]


class Cnn(MLModel):
    async def load(self):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self.session = onnxruntime.InferenceSession(path, options)
        return True

    async def predict(self, payload):
        (scores,) = self.session.run(None, {"image": NumpyCodec.decode_input(payload.inputs[0])})
        return InferenceResponse(model_name=self.name, outputs=[NumpyCodec.encode_output("scores", scores)])


async def main():
    ports = {"host": "127.0.0.1", "grpc_port": int(port), "http_port": int(http_port)}
    server = MLServer(Settings(debug=False, parallel_workers=0, metrics_endpoint=None, **ports))
    batches = {"max_batch_size": 16, "max_batch_time": 0.002} if batching == "batched" else {}
    await server.start([ModelSettings(name="cnn", implementation=Cnn, **batches)])


uvloop.install()
asyncio.run(main())
