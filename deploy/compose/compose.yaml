# MODELS=/path/to/models docker compose -f deploy/compose/compose.yaml up
services:
  tileloom:
    build:
      context: ../..
      target: cpu # For a GPU: the target gpu, and `gpus: all` on this service.
    # Both services are published on the host's loopback only.
    command: ["--insecure"]
    ports: ["127.0.0.1:50051:50051"]
    volumes: ["${MODELS:?name the folder of models}:/models:ro"]
    stop_grace_period: 30s
  prometheus:
    image: prom/prometheus:v3.5.0
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./prometheus.yaml:/etc/prometheus/prometheus.yml:ro
      - ../monitoring/alerts.yaml:/etc/prometheus/alerts.yaml:ro
