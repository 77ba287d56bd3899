apiVersion: v1
kind: Service
metadata:
  name: tileloom
  labels: {app.kubernetes.io/name: tileloom}
spec:
  clusterIP: None # Headless, so that a gRPC client sees every replica and balances call by call.
  selector: {app.kubernetes.io/name: tileloom}
  ports:
    - {name: grpc, port: 50051}
    - {name: metrics, port: 9464}
