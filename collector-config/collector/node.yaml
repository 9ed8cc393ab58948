# The Collector on each node. It takes OTLP from the node's jobs, keeps it on disk, and passes it
# to the gateways. It never joins requests: Prometheus refuses a whole request for one old point,
# so one job's old recording would take other jobs' points with it.
extensions:
  file_storage:
    directory: ${env:QUEUE_DIR:-/var/lib/otelcol}
    create_directory: true
    compaction:
      on_rebound: true
      cleanup_on_start: true
      directory: ${env:QUEUE_DIR:-/var/lib/otelcol}
  bearertokenauth:
    filename: ${env:SECRETS_DIR:-/etc/otelcol/secrets}/token

receivers:
  otlp:
    protocols:
      grpc:
        endpoint: ${env:LISTEN_HOST:-127.0.0.1}:${env:GRPC_PORT:-4317}
      http:
        endpoint: ${env:LISTEN_HOST:-127.0.0.1}:${env:HTTP_PORT:-4318}

processors:
  # Past this limit, or with a full queue, a request is refused and waits in its job's recording.
  memory_limiter:
    check_interval: 1s
    limit_mib: ${env:MEMORY_LIMIT_MIB:-400}

exporters:
  otlp_grpc/gateways:
    endpoint: ${env:GATEWAY_ENDPOINT}
    balancer_name: round_robin
    compression: zstd
    timeout: 30s
    auth:
      authenticator: bearertokenauth
    tls:
      ca_file: ${env:SECRETS_DIR:-/etc/otelcol/secrets}/ca.crt
    retry_on_failure:
      initial_interval: 1s
      max_interval: 10s
      max_elapsed_time: 0s # never give up
    sending_queue:
      storage: file_storage
      sizer: bytes
      queue_size: ${env:QUEUE_BYTES:-1073741824} # for each signal
      num_consumers: 2

service:
  extensions: [file_storage, bearertokenauth]
  pipelines:
    traces: &pipeline
      receivers: [otlp]
      processors: [memory_limiter]
      exporters: [otlp_grpc/gateways]
    metrics: *pipeline
    logs: *pipeline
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
