# The Collector in front of the stores. It holds no state but its queues, so any number can share
# the load. On a network, add gateway-secure.yaml as a second --config.
extensions:
  file_storage:
    directory: ${env:QUEUE_DIR:-/var/lib/otelcol}
    create_directory: true
    compaction:
      on_rebound: true
      cleanup_on_start: true
      directory: ${env:QUEUE_DIR:-/var/lib/otelcol}

receivers:
  otlp:
    protocols:
      grpc:
        endpoint: ${env:LISTEN_HOST:-127.0.0.1}:${env:GRPC_PORT:-4317}
        keepalive:
          server_parameters:
            max_connection_age: 5m # nodes then look the name up again, and find new gateways
      http:
        endpoint: ${env:LISTEN_HOST:-127.0.0.1}:${env:HTTP_PORT:-4318}
  otlp/queued:
    protocols:
      grpc:
        endpoint: ${env:QUEUED_ADDRESS:-127.0.0.1:4319}

processors:
  # Past this limit, or with a full queue, a request is refused and waits with its sender.
  memory_limiter:
    check_interval: 1s
    limit_mib: ${env:MEMORY_LIMIT_MIB:-1600}

exporters:
  otlp_grpc/traces:
    endpoint: ${env:TRACES_ENDPOINT}
    tls:
      insecure: true # an https:// endpoint still uses TLS
    timeout: 30s
    retry_on_failure: &retry
      initial_interval: 1s
      max_interval: 10s
      max_elapsed_time: 0s # never give up
    sending_queue: &queue
      storage: file_storage
      sizer: bytes
      queue_size: ${env:QUEUE_BYTES:-4294967296} # for each signal
      num_consumers: 4

  otlp_http/events:
    logs_endpoint: ${env:EVENTS_URL}
    headers:
      # VictoriaLogs would otherwise keep a stream for each process.
      VL-Stream-Fields: training.run.id
    retry_on_failure: *retry
    sending_queue: *queue

  # Metrics queue here, and come back in through otlp/queued. The remote-write exporter's own queue
  # is in memory, and its write-ahead log stops for good at a request that the store refuses.
  otlp_grpc/metrics:
    endpoint: ${env:QUEUED_ADDRESS:-127.0.0.1:4319}
    tls:
      insecure: true
    compression: none
    timeout: 30s
    retry_on_failure: *retry
    sending_queue: *queue

  prometheus_remote_write:
    http:
      endpoint: ${env:REMOTE_WRITE_URL}
    timeout: 30s
    retry_on_failure: *retry
    remote_write_queue:
      enabled: false
    disable_scope_info: true
    # These become labels of every series. The other resource attributes are in target_info.
    resource_constant_labels:
      included:
        - training.run.id
        - training.rank
        - training.source
        - host.name
        - k8s.namespace.name
        - k8s.pod.name
        - k8s.node.name

service:
  extensions: [file_storage]
  pipelines:
    traces:
      receivers: [otlp]
      processors: [memory_limiter]
      exporters: [otlp_grpc/traces]
    metrics:
      receivers: [otlp]
      processors: [memory_limiter]
      exporters: [otlp_grpc/metrics]
    metrics/queued:
      receivers: [otlp/queued]
      exporters: [prometheus_remote_write]
    logs:
      receivers: [otlp]
      processors: [memory_limiter]
      exporters: [otlp_http/events]
  telemetry:
    metrics:
      readers:
        - pull:
            exporter:
              prometheus:
                host: ${env:METRICS_HOST:-127.0.0.1}
                port: ${env:METRICS_PORT:-8888}
                without_scope_info: true
                without_type_suffix: true
                without_units: true
