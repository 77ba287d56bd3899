# For the Prometheus Operator, and for Grafana's dashboard sidecar.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources: [operator.yaml]
configMapGenerator:
  - name: tileloom-dashboard
    files: [dashboard.json]
    options:
      labels: {grafana_dashboard: "1"}
