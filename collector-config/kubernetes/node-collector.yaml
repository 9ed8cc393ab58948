# Jobs send to this name, and reach the Collector on their own node.
apiVersion: v1
kind: Service
metadata:
  name: node-collector
spec:
  internalTrafficPolicy: Local
  selector: {app.kubernetes.io/name: node-collector}
  ports:
    - {name: otlp-grpc, port: 4317}
    - {name: otlp-http, port: 4318}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: node-collector
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: node-collector}
  template:
    metadata:
      labels: {app.kubernetes.io/name: node-collector, tier: node}
    spec:
      automountServiceAccountToken: false
      nodeSelector: {accelerator: huawei-Ascend910}
      tolerations:
        - operator: Exists
      initContainers:
        - name: queue-owner # a new host folder belongs to root
          image: busybox:1.37.0
          command: [chown, "10001:10001", /queue]
          volumeMounts:
            - {name: queue, mountPath: /queue}
      containers:
        - name: collector
          image: otel/opentelemetry-collector-contrib:0.165.0
          args: [--config=/etc/otelcol/config/node.yaml]
          env:
            - {name: GATEWAY_ENDPOINT, value: "dns:///gateway.otel-ascend.svc:4317"}
            - {name: LISTEN_HOST, value: 0.0.0.0}
            - {name: METRICS_HOST, value: 0.0.0.0}
            - {name: GOMEMLIMIT, value: 320MiB}
          ports:
            - {name: otlp-grpc, containerPort: 4317}
            - {name: otlp-http, containerPort: 4318}
            - {name: metrics, containerPort: 8888}
          readinessProbe:
            tcpSocket: {port: otlp-grpc}
          resources:
            requests: {cpu: 50m, memory: 512Mi}
            limits: {memory: 512Mi}
          securityContext:
            runAsNonRoot: true
            runAsUser: 10001
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/otelcol/config}
            - {name: secrets, mountPath: /etc/otelcol/secrets}
            - {name: queue, mountPath: /var/lib/otelcol}
      volumes:
        - name: config
          configMap: {name: collector-config}
        - name: secrets
          secret: {secretName: node-collector}
        - name: queue
          hostPath: {path: /var/lib/otel-ascend/queue, type: DirectoryOrCreate}
