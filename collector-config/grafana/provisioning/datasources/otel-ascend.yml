apiVersion: 1
datasources:
  - name: Prometheus
    uid: otel-ascend-metrics
    type: prometheus
    access: proxy
    url: $PROMETHEUS_URL
    isDefault: true
    jsonData:
      timeInterval: 10s # the agent's export interval
      exemplarTraceIdDestinations:
        - name: trace_id
          url: $JAEGER_PAGE_URL/trace/$${__value.raw}
          urlDisplayLabel: Open the step in Jaeger
  - name: Events
    uid: otel-ascend-events
    type: victoriametrics-logs-datasource
    access: proxy
    url: $VICTORIALOGS_URL
    jsonData:
      derivedFields:
        - name: Trace
          matcherType: label
          matcherRegex: trace_id
          url: $JAEGER_PAGE_URL/trace/$${__value.raw}
          urlDisplayLabel: Open the step in Jaeger
