"""Checks a server's health until standard input ends, and then prints each check's seconds."""

import json
import select
import sys
import time

import grpc
from grpc_health.v1 import health_pb2, health_pb2_grpc

with grpc.insecure_channel(sys.argv[1], [("grpc.enable_http_proxy", 0)]) as channel:
    check, request, delays = health_pb2_grpc.HealthStub(channel).Check, health_pb2.HealthCheckRequest(), []
    check(request)
    print("connected", flush=True)
    while not select.select([sys.stdin], [], [], 0.02)[0]:
        started = time.perf_counter()
        check(request)
        delays.append(time.perf_counter() - started)
print(json.dumps(delays))
