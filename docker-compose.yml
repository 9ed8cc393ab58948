# The backends on one machine: `docker compose up`, then http://localhost:3000.
# `docker compose --profile demo up` adds a simulated job. See docs/cluster.md.
name: otel-ascend

services:
  collector:
    image: otel/opentelemetry-collector-contrib:0.165.0
    command: [--config=/etc/otelcol/gateway.yaml]
    environment:
      LISTEN_HOST: 0.0.0.0
      METRICS_HOST: 0.0.0.0
      TRACES_ENDPOINT: http://jaeger:4317
      EVENTS_URL: http://events:9428/insert/opentelemetry/v1/logs
      REMOTE_WRITE_URL: http://prometheus:9090/api/v1/write
    volumes:
      - ./collector-config/collector/gateway.yaml:/etc/otelcol/gateway.yaml:ro
      - queue:/var/lib/otelcol
    ports: ["127.0.0.1:4317:4317", "127.0.0.1:4318:4318"]
    mem_limit: 2g
    restart: unless-stopped
    depends_on:
      queue-owner: {condition: service_completed_successfully}

  # A new volume belongs to root, and the Collector does not run as root.
  queue-owner:
    image: busybox:1.37.0
    command: [chown, "10001:10001", /queue]
    volumes: ["queue:/queue"]

  jaeger:
    image: jaegertracing/jaeger:2.12.0
    command: [--config=/etc/jaeger/jaeger.yaml]
    environment:
      LISTEN_HOST: 0.0.0.0
    volumes:
      - ./collector-config/jaeger/jaeger.yaml:/etc/jaeger/jaeger.yaml:ro
    ports: ["127.0.0.1:16686:16686"]
    restart: unless-stopped

  prometheus:
    image: prom/prometheus:v3.16.0
    command:
      - --config.file=/etc/prometheus/prometheus.yml
      - --storage.tsdb.path=/prometheus
      - --web.enable-remote-write-receiver
      - --enable-feature=exemplar-storage
      - --web.external-url=http://localhost:9090
    volumes:
      - ./collector-config/prometheus:/etc/prometheus:ro
      - metrics:/prometheus
    ports: ["127.0.0.1:9090:9090"]
    restart: unless-stopped

  alertmanager:
    image: prom/alertmanager:v0.35.0
    command:
      - --config.file=/etc/alertmanager/alertmanager.yml
      - --storage.path=/alertmanager
      - --cluster.listen-address=
      - --web.external-url=http://localhost:9093
    volumes:
      - ./collector-config/alertmanager:/etc/alertmanager:ro
      - alerts:/alertmanager
    ports: ["127.0.0.1:9093:9093"]
    restart: unless-stopped

  events:
    image: victoriametrics/victoria-logs:v1.52.0
    command: [-storageDataPath=/events, -retentionPeriod=15d]
    volumes: ["events:/events"]
    ports: ["127.0.0.1:9428:9428"]
    restart: unless-stopped

  grafana:
    image: grafana/grafana:12.4.5
    environment:
      # There is no account, and so no password: whoever reaches the port may look.
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Viewer
      GF_AUTH_BASIC_ENABLED: "false"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_PLUGINS_PREINSTALL: victoriametrics-logs-datasource@0.30.1
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/fleet.json
      PROMETHEUS_URL: http://prometheus:9090
      VICTORIALOGS_URL: http://events:9428
      JAEGER_PAGE_URL: http://localhost:16686
    volumes:
      - ./collector-config/grafana/provisioning:/etc/grafana/provisioning:ro
      - ./collector-config/grafana/dashboards:/etc/grafana/dashboards:ro
      - grafana:/var/lib/grafana
    ports: ["127.0.0.1:3000:3000"]
    restart: unless-stopped

  demo:
    profiles: [demo]
    build: {context: ., dockerfile: collector-config/Dockerfile}
    command: [simulate, --realtime, --ranks=8, --steps=6000, --fault=slow_device]
    environment:
      OTEL_EXPORTER_OTLP_ENDPOINT: http://collector:4317
    shm_size: 1g
    depends_on: [collector]

volumes:
  queue:
  metrics:
  alerts:
  events:
  grafana:
