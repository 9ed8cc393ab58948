# Start with --web.enable-remote-write-receiver --enable-feature=exemplar-storage.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

storage:
  tsdb:
    # Points keep their own times, and come late and out of order after an outage or by `send`.
    out_of_order_time_window: 24h

rule_files: [rules.yml]

alerting:
  alertmanagers:
    - file_sd_configs:
        - files: [targets/alertmanagers.yml]

# Jobs push their metrics. Only the Collectors' own are scraped.
scrape_configs:
  - job_name: otelcol
    file_sd_configs:
      - files: [targets/collectors.yml]
