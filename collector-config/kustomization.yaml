# kubectl apply -k collector-config, after making the secrets that docs/cluster.md names.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: otel-ascend
resources:
  - kubernetes/gateway.yaml
  - kubernetes/node-collector.yaml
  - kubernetes/device-health.yaml
configMapGenerator:
  - name: collector-config
    files: [collector/node.yaml, collector/gateway.yaml, collector/gateway-secure.yaml]
  - name: stores # put your own here
    literals:
      - TRACES_ENDPOINT=http://jaeger.monitoring.svc:4317
      - EVENTS_URL=http://victoria-logs.monitoring.svc:9428/insert/opentelemetry/v1/logs
      - REMOTE_WRITE_URL=http://prometheus.monitoring.svc:9090/api/v1/write
images:
  - name: otel-ascend # built from the Dockerfile; set newName to where you pushed it
    newTag: 0.1.0
