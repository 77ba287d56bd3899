# promtool test rules alerts.test.yaml. Each alert is silent at first, and fires after its fault at minute 20.
rule_files: [alerts.yaml]
tests:
- interval: 1m
  input_series:
  - {series: 'up{job="tileloom"}', values: 1x20 0x40}
  alert_rule_test:
  - {eval_time: 19m, alertname: TileloomDown}
  - eval_time: 50m
    alertname: TileloomDown
    exp_alerts:
    - exp_labels: {job: tileloom, severity: critical}
      exp_annotations: {summary: A replica does not answer.}
- interval: 1m
  input_series:
  - {series: 'tileloom_requests_total{model="m",status="OK"}', values: 0+100x60}
  - {series: 'tileloom_requests_total{model="m",status="INTERNAL"}', values: 0x20 0+10x40}
  alert_rule_test:
  - {eval_time: 19m, alertname: TileloomErrors}
  - eval_time: 50m
    alertname: TileloomErrors
    exp_alerts:
    - exp_labels: {model: m, severity: critical}
      exp_annotations: {summary: Over 1% of calls fail in the server or the model.}
- interval: 1m
  input_series:
  - {series: 'tileloom_images_total{model="m",status="OK"}', values: 0+100x60}
  - {series: 'tileloom_images_total{model="m",status="INVALID_ARGUMENT"}', values: 0x20 0+10x40}
  alert_rule_test:
  - {eval_time: 19m, alertname: TileloomImagesFail}
  - eval_time: 50m
    alertname: TileloomImagesFail
    exp_alerts:
    - exp_labels: {model: m, severity: warning}
      exp_annotations: {summary: Over 5% of images get an error in place of a result.}
- interval: 1m
  input_series:
  - {series: 'tileloom_refusals_total{reason="overloaded"}', values: 0x20 0+60x40}
  alert_rule_test:
  - {eval_time: 19m, alertname: TileloomOverloaded}
  - eval_time: 50m
    alertname: TileloomOverloaded
    exp_alerts:
    - exp_labels: {severity: warning}
      exp_annotations: {summary: Calls are being turned away. Add replicas.}
- interval: 1m
  input_series:
  - {series: 'tileloom_model_broken{model="m"}', values: 0x20 1x40}
  alert_rule_test:
  - {eval_time: 19m, alertname: TileloomModelBroken}
  - eval_time: 50m
    alertname: TileloomModelBroken
    exp_alerts:
    - exp_labels: {model: m, severity: warning}
      exp_annotations: {summary: A model's folder cannot be loaded. Any older version is still serving.}
- interval: 1m
  input_series:
  - {series: 'tileloom_model_info{model="m",version="a"}', values: 1x60}
  - {series: 'tileloom_model_info{model="m",version="b"}', values: 0x20 1x40}
  alert_rule_test:
  - {eval_time: 19m, alertname: TileloomMixedVersions}
  - eval_time: 50m
    alertname: TileloomMixedVersions
    exp_alerts:
    - exp_labels: {model: m, severity: warning}
      exp_annotations: {summary: Replicas serve different versions of one model.}
- interval: 1m
  input_series:
  - {series: 'tileloom_gpu_memory_bytes{gpu="0",state="used"}', values: 50x20 99x40}
  - {series: 'tileloom_gpu_memory_bytes{gpu="0",state="total"}', values: 100x60}
  alert_rule_test:
  - {eval_time: 19m, alertname: TileloomGpuMemory}
  - eval_time: 50m
    alertname: TileloomGpuMemory
    exp_alerts:
    - exp_labels: {gpu: '0', severity: warning}
      exp_annotations: {summary: A GPU's memory is nearly full.}
