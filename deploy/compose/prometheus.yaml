global:
  scrape_interval: 15s
rule_files: [alerts.yaml]
scrape_configs:
  - job_name: tileloom
    static_configs:
      - targets: ["tileloom:9464"]
