# Headless, so that its name gives every gateway and each node spreads its requests over them.
apiVersion: v1
kind: Service
metadata:
  name: gateway
spec:
  clusterIP: None
  selector: {app.kubernetes.io/name: gateway}
  ports:
    - {name: otlp-grpc, port: 4317}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: gateway
spec:
  serviceName: gateway
  replicas: 2
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app.kubernetes.io/name: gateway}
  template:
    metadata:
      labels: {app.kubernetes.io/name: gateway, tier: gateway}
    spec:
      automountServiceAccountToken: false
      securityContext: {runAsNonRoot: true, runAsUser: 10001, fsGroup: 10001}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: gateway}
      containers:
        - name: collector
          image: otel/opentelemetry-collector-contrib:0.165.0
          args:
            - --config=/etc/otelcol/config/gateway.yaml
            - --config=/etc/otelcol/config/gateway-secure.yaml
          envFrom:
            - configMapRef: {name: stores}
          env:
            - {name: LISTEN_HOST, value: 0.0.0.0}
            - {name: METRICS_HOST, value: 0.0.0.0}
            - {name: GOMEMLIMIT, value: 1280MiB}
          ports:
            - {name: otlp-grpc, containerPort: 4317}
            - {name: metrics, containerPort: 8888}
          readinessProbe:
            tcpSocket: {port: otlp-grpc}
          resources:
            requests: {cpu: "1", memory: 2Gi}
            limits: {memory: 2Gi}
          securityContext:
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
          secret: {secretName: gateway}
  volumeClaimTemplates:
    - metadata:
        name: queue
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 50Gi}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: gateway
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: gateway}
