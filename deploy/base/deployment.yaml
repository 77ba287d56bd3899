apiVersion: apps/v1
kind: Deployment
metadata:
  name: tileloom
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: tileloom}
  template:
    metadata:
      labels: {app.kubernetes.io/name: tileloom}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 40 # The pause before stopping, and then --drain.
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: tileloom
          image: tileloom
          args: [--token-file, /access/token, --cert, /access/tls.crt, --key, /access/tls.key]
          ports:
            - {name: grpc, containerPort: 50051}
            - {name: metrics, containerPort: 9464}
          # Probes speak no TLS, so they use the plain-text port.
          startupProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 5
            failureThreshold: 120
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 5
          livenessProbe:
            httpGet: {path: /livez, port: metrics}
            timeoutSeconds: 5
          lifecycle:
            preStop:
              exec: {command: [sleep, "5"]} # Lets the Service forget the pod first.
          # With no CPU limit, the server would start a thread for each of the node's cores.
          env:
            - name: TILELOOM_THREADS
              valueFrom: {resourceFieldRef: {resource: requests.cpu}}
          resources:
            requests: {cpu: "4", memory: 8Gi}
            limits: {memory: 8Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: models, mountPath: /models, readOnly: true}
            - {name: access, mountPath: /access, readOnly: true}
      volumes:
        - name: models
          persistentVolumeClaim: {claimName: tileloom-models, readOnly: true}
        - name: access
          secret: {secretName: tileloom-access}
