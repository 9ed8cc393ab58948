# One notification for each job, about the cause and not its effects.
route:
  receiver: ticket
  group_by: [training_run_id]
  group_wait: 30s
  group_interval: 5m
  repeat_interval: 12h
  routes:
    - matchers: [scope = device, training_run_id = ""] # nothing runs on it, so it can wait
      group_by: [host_name]
    - matchers: [severity = critical]
      receiver: page

# Alerts show on Alertmanager's page. To be told of them, give each receiver an integration:
#   webhook_configs: [{url: "https://chat.example.org/hooks/training"}]
receivers:
  - name: page
  - name: ticket

inhibit_rules:
  # A broken device explains whatever happens to its job.
  - source_matchers: [scope = device, severity = critical]
    target_matchers: [scope = job]
    equal: [training_run_id]
  - source_matchers: [scope = device, severity = critical]
    target_matchers: [scope = device, severity = warning]
    equal: [host_name, hw_id]
  # A crash leaves the other ranks waiting, and so does a node that has gone.
  - source_matchers: [alertname =~ "TrainingCrash|TrainingSilent"]
    target_matchers: [alertname = TrainingHang]
    equal: [training_run_id]
  - source_matchers: [alertname = TrainingLossScaleCollapse]
    target_matchers: [alertname = TrainingOverflow]
    equal: [training_run_id]
  - source_matchers: [scope = job, severity = critical]
    target_matchers: [scope = job, severity = warning]
    equal: [training_run_id]
  - source_matchers: [scope = device]
    target_matchers:
      - alertname =~ "TrainingStraggler|TrainingSlowdown|TrainingLowGoodput|TrainingFinding"
    equal: [training_run_id]
  - source_matchers: [alertname =~ "TrainingStraggler|TrainingInputBound"]
    target_matchers: [alertname =~ "TrainingSlowdown|TrainingLowGoodput"]
    equal: [training_run_id]
  - source_matchers: [alertname = TrainingStraggler]
    target_matchers: [alertname = TrainingFinding, training_finding_kind = straggler]
    equal: [training_run_id]
  # With no gateway, every job is silent.
  - source_matchers: [alertname = GatewaysDown]
    target_matchers: [alertname =~ "TrainingSilent|TelemetryLagging|Collector.*"]
