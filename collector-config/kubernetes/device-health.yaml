# `otel-ascend node` on every machine with devices, whether or not a job runs there.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: device-health
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: device-health}
  template:
    metadata:
      labels: {app.kubernetes.io/name: device-health}
    spec:
      automountServiceAccountToken: false
      nodeSelector: {accelerator: huawei-Ascend910}
      tolerations:
        - operator: Exists
      containers:
        - name: node
          image: otel-ascend
          args: [node, --out=/recording, --max-size=200MB, --device-health-interval=10]
          env:
            - name: NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            - {name: OTEL_SERVICE_NAME, value: device-health}
            - name: OTEL_RESOURCE_ATTRIBUTES
              value: host.name=$(NODE_NAME),k8s.node.name=$(NODE_NAME)
            - name: OTEL_EXPORTER_OTLP_ENDPOINT
              value: http://node-collector.otel-ascend.svc:4317
            - name: LD_LIBRARY_PATH
              value: /usr/local/Ascend/driver/lib64/driver:/usr/local/Ascend/driver/lib64/common
          resources:
            requests: {cpu: 50m, memory: 256Mi}
            limits: {memory: 512Mi}
          # It reads every device and claims none, as the vendor's npu-exporter does.
          securityContext: {privileged: true, runAsUser: 0}
          volumeMounts:
            - {name: driver, mountPath: /usr/local/Ascend/driver, readOnly: true}
            - {name: dcmi, mountPath: /usr/local/dcmi, readOnly: true}
            - {name: recording, mountPath: /recording}
      volumes:
        - name: driver
          hostPath: {path: /usr/local/Ascend/driver, type: Directory}
        - name: dcmi
          hostPath: {path: /usr/local/dcmi, type: Directory}
        - name: recording
          emptyDir: {}
