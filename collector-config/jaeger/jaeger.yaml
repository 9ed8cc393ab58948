# Jaeger for one machine, with traces in memory. A step can have 4,000 spans, so the image's own
# cap of 100,000 traces is too high.
extensions:
  jaeger_storage:
    backends:
      steps:
        memory:
          max_traces: ${env:MAX_TRACES:-2000}
  jaeger_query:
    storage:
      traces: steps
    http:
      endpoint: ${env:LISTEN_HOST:-127.0.0.1}:${env:PAGE_PORT:-16686}
    grpc:
      endpoint: 127.0.0.1:${env:QUERY_PORT:-16685}

receivers:
  otlp:
    protocols:
      grpc:
        endpoint: ${env:LISTEN_HOST:-127.0.0.1}:${env:GRPC_PORT:-4317}

exporters:
  jaeger_storage_exporter:
    trace_storage: steps

service:
  extensions: [jaeger_storage, jaeger_query]
  pipelines:
    traces:
      receivers: [otlp]
      exporters: [jaeger_storage_exporter]
  telemetry:
    metrics:
      level: none
