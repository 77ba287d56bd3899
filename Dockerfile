# docker build --target cpu -t tileloom:cpu .
# docker build --target gpu -t tileloom:gpu .
# The GPU build takes CUDA and cuDNN from wheels, so the host needs only the driver and NVIDIA's container toolkit.
ARG BASE=python:3.11-slim-bookworm
# hadolint ignore=DL3006
FROM $BASE AS source
WORKDIR /src
COPY pyproject.toml constraints.txt README.md ./
COPY protos protos
COPY core core
COPY server server
COPY client client
COPY convert convert
RUN python -m venv /opt/tileloom

FROM source AS cpu-packages
RUN /opt/tileloom/bin/pip install --no-cache-dir -c constraints.txt ".[cpu]"

FROM source AS gpu-packages
RUN /opt/tileloom/bin/pip install --no-cache-dir -c constraints.txt ".[gpu]"

# hadolint ignore=DL3006
FROM $BASE AS runtime
ENV PATH=/opt/tileloom/bin:$PATH ORT_DISABLE_TELEMETRY=1
USER 10001:10001
EXPOSE 50051 9464
# http.client, unlike urllib, ignores http_proxy.
HEALTHCHECK --start-period=5m CMD ["python", "-c", "import http.client as h; c = h.HTTPConnection('127.0.0.1', 9464, timeout=5); c.request('GET', '/readyz'); exit(c.getresponse().status != 200)"]
# It does not start until it is also given TLS with a token or client certificates, or --insecure.
ENTRYPOINT ["tileloom", "serve", "/models", "--listen", "0.0.0.0:50051", "--metrics-listen", "0.0.0.0:9464"]

FROM runtime AS gpu
COPY --from=gpu-packages /opt/tileloom /opt/tileloom
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility

FROM runtime AS cpu
COPY --from=cpu-packages /opt/tileloom /opt/tileloom
