apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: tileloom
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: tileloom}
---
# Needs an adapter, such as prometheus-adapter, that offers the gauge as a pod metric.
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: tileloom
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: tileloom}
  minReplicas: 2
  maxReplicas: 8
  metrics:
    - type: Pods
      pods:
        metric: {name: tileloom_utilization}
        target: {type: AverageValue, averageValue: 700m}
