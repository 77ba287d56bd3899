groups:
  - name: tileloom
    rules:
      - alert: TileloomDown
        expr: up{job="tileloom"} == 0
        for: 2m
        labels: {severity: critical}
        annotations: {summary: A replica does not answer.}
      - alert: TileloomErrors
        expr: >-
          sum by (model) (rate(tileloom_requests_total{status="INTERNAL"}[5m]))
          / sum by (model) (rate(tileloom_requests_total[5m])) > 0.01
        for: 5m
        labels: {severity: critical}
        annotations: {summary: Over 1% of calls fail in the server or the model.}
      - alert: TileloomImagesFail
        expr: >-
          sum by (model) (rate(tileloom_images_total{status!="OK"}[5m]))
          / sum by (model) (rate(tileloom_images_total[5m])) > 0.05
        for: 5m
        labels: {severity: warning}
        annotations: {summary: Over 5% of images get an error in place of a result.}
      - alert: TileloomOverloaded
        expr: sum(rate(tileloom_refusals_total{reason="overloaded"}[5m])) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations: {summary: Calls are being turned away. Add replicas.}
      - alert: TileloomModelBroken
        expr: max by (model) (tileloom_model_broken) == 1
        for: 5m
        labels: {severity: warning}
        annotations: {summary: A model's folder cannot be loaded. Any older version is still serving.}
      - alert: TileloomMixedVersions
        expr: count by (model) (max by (model, version) (tileloom_model_info) == 1) > 1
        for: 15m
        labels: {severity: warning}
        annotations: {summary: Replicas serve different versions of one model.}
      - alert: TileloomGpuMemory
        expr: >-
          tileloom_gpu_memory_bytes{state="used"}
          / ignoring (state) tileloom_gpu_memory_bytes{state="total"} > 0.95
        for: 10m
        labels: {severity: warning}
        annotations: {summary: A GPU's memory is nearly full.}
