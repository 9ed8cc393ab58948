apiVersion: 1
providers:
  - name: otel-ascend
    folder: otel-ascend
    type: file
    options:
      path: /etc/grafana/dashboards
