# Written by collector-config/generate. Change rules.py there.
groups:
- name: otel-ascend-training
  rules:
  - record: job:training_ranks:count
    expr: count by (training_run_id) (last_over_time(training_running[1m]) == 1)
  - record: rank:training_heard:timestamp
    expr: max by (training_run_id, training_rank) (timestamp(training_running))
  - record: rank:training_ended:timestamp
    expr: max by (training_run_id, training_rank) (timestamp(training_running) and training_running ==
      0)
  - record: job:training_step_seconds:mean5m
    expr: ((sum by (training_run_id) (rate(training_step_duration_seconds_sum[5m])) > 0) / (sum by (training_run_id)
      (rate(training_step_duration_seconds_count[5m])) > 0))
  - record: rank:training_waiting:ratio
    expr: (((sum by (training_run_id, training_rank, host_name) (rate(ascend_device_time_seconds_total{ascend_device_state="communication"}[1m]))
      > 0 or sum by (training_run_id, training_rank, host_name) (rate(training_collective_wait_time_seconds_total[1m])))
      / (sum by (training_run_id, training_rank, host_name) (rate(training_step_duration_seconds_sum[1m]))
      > 0)) unless on (training_run_id) job:training_step_seconds:mean5m > 40) or (((sum by (training_run_id,
      training_rank, host_name) (rate(ascend_device_time_seconds_total{ascend_device_state="communication"}[10m]))
      > 0 or sum by (training_run_id, training_rank, host_name) (rate(training_collective_wait_time_seconds_total[10m])))
      / (sum by (training_run_id, training_rank, host_name) (rate(training_step_duration_seconds_sum[10m]))
      > 0)) and on (training_run_id) (job:training_step_seconds:mean5m > 40 unless sum by (training_run_id)
      (rate(training_phase_time_seconds_total{training_phase=~"checkpoint|evaluation"}[10m])) > 0))
  - record: rank:training_alert:value
    expr: (0 * group by (training_run_id, training_rank, host_name) ((last_over_time(training_finding_active{training_finding_kind="hang",
      training_rank!=""}[1m]) == 1) or on (training_run_id) ((last_over_time(training_collective_count_total[1m])
      == on (training_run_id) group_left () min by (training_run_id) (last_over_time(training_collective_count_total[1m])))
      < on (training_run_id) group_left () quantile by (training_run_id) (0.5, last_over_time(training_collective_count_total[1m]))
      and on (training_run_id) (last_over_time(training_finding_active{training_finding_kind="hang"}[1m])
      == 1)) or on (training_run_id) (last_over_time(training_finding_active{training_finding_kind="hang"}[1m])
      == 1)) + on (training_run_id) group_left () (max by (training_run_id) (last_over_time(training_step_current[1m]))
      or max by (training_run_id) (last_over_time(training_step_current[10m]))) or 0 * group by (training_run_id,
      training_rank, host_name) ((last_over_time(training_finding_active{training_finding_kind="hang",
      training_rank!=""}[1m]) == 1) or on (training_run_id) ((last_over_time(training_collective_count_total[1m])
      == on (training_run_id) group_left () min by (training_run_id) (last_over_time(training_collective_count_total[1m])))
      < on (training_run_id) group_left () quantile by (training_run_id) (0.5, last_over_time(training_collective_count_total[1m]))
      and on (training_run_id) (last_over_time(training_finding_active{training_finding_kind="hang"}[1m])
      == 1)) or on (training_run_id) (last_over_time(training_finding_active{training_finding_kind="hang"}[1m])
      == 1))) and on (training_run_id) job:training_ranks:count
    labels:
      alert: TrainingHang
  - alert: TrainingHang
    expr: max by (training_run_id) (rank:training_alert:value{alert="TrainingHang"})
    for: 30s
    labels:
      severity: critical
      scope: job
    annotations:
      summary: A job makes no progress.
      description: Job {{ $labels.training_run_id }} hangs after step {{ $value | printf "%.0f" }}. Look
        first at {{ with $all := printf `sort_desc(rank:training_alert:value{alert="TrainingHang", training_run_id=%q})`
        $labels.training_run_id | query }}{{ with first $all }}{{ with .Labels.training_rank }}rank {{
        . }} on {{ end }}{{ .Labels.host_name }}{{ end }}{{ if gt (len $all) 1 }} (one of {{ len $all
        }}){{ end }}{{ end }}.
      runbook: docs/alerts.md#traininghang
  - record: rank:training_alert:value
    expr: 0 * group by (training_run_id, training_rank, host_name) (max_over_time(training_finding_active{training_finding_kind="crash"}[10m])
      == 1 unless training_finding_active{training_finding_kind="crash"} offset 10m == 1) + on (training_run_id)
      group_left () (max by (training_run_id) (last_over_time(training_step_current[1m])) or max by (training_run_id)
      (last_over_time(training_step_current[10m]))) or 0 * group by (training_run_id, training_rank, host_name)
      (max_over_time(training_finding_active{training_finding_kind="crash"}[10m]) == 1 unless training_finding_active{training_finding_kind="crash"}
      offset 10m == 1)
    labels:
      alert: TrainingCrash
  - alert: TrainingCrash
    expr: max by (training_run_id) (rank:training_alert:value{alert="TrainingCrash"})
    for: 15s
    labels:
      severity: critical
      scope: job
    annotations:
      summary: A rank has died.
      description: Job {{ $labels.training_run_id }} lost {{ with $all := printf `sort_desc(rank:training_alert:value{alert="TrainingCrash",
        training_run_id=%q})` $labels.training_run_id | query }}{{ with first $all }}{{ with .Labels.training_rank
        }}rank {{ . }} on {{ end }}{{ .Labels.host_name }}{{ end }}{{ if gt (len $all) 1 }} (one of {{
        len $all }}){{ end }}{{ end }} after step {{ $value | printf "%.0f" }}.
      runbook: docs/alerts.md#trainingcrash
  - record: rank:training_alert:value
    expr: max by (training_run_id, training_rank, host_name) (last_over_time(training_running[30m]) ==
      1) * on (training_run_id, training_rank) group_left () (time() - (max_over_time(rank:training_heard:timestamp[30m])
      unless max_over_time(rank:training_ended:timestamp[30m]) >= max_over_time(rank:training_heard:timestamp[30m]))
      > 90)
    labels:
      alert: TrainingSilent
  - alert: TrainingSilent
    expr: max by (training_run_id) (rank:training_alert:value{alert="TrainingSilent"})
    for: 2m
    labels:
      severity: critical
      scope: job
    annotations:
      summary: A rank has stopped reporting without ending.
      description: Job {{ $labels.training_run_id }} has sent nothing for {{ $value | humanizeDuration
        }} from {{ with $all := printf `sort_desc(rank:training_alert:value{alert="TrainingSilent", training_run_id=%q})`
        $labels.training_run_id | query }}{{ with first $all }}{{ with .Labels.training_rank }}rank {{
        . }} on {{ end }}{{ .Labels.host_name }}{{ end }}{{ if gt (len $all) 1 }} (one of {{ len $all
        }}){{ end }}{{ end }}.
      runbook: docs/alerts.md#trainingsilent
  - record: rank:training_alert:value
    expr: (0 * group by (training_run_id, training_rank, host_name) ((last_over_time(training_finding_active{training_finding_kind="overflow",
      training_rank!=""}[1m]) == 1) or on (training_run_id) (last_over_time(training_finding_active{training_finding_kind="overflow"}[1m])
      == 1)) + on (training_run_id) group_left () (max by (training_run_id) (last_over_time(training_step_current[1m]))
      or max by (training_run_id) (last_over_time(training_step_current[10m]))) or 0 * group by (training_run_id,
      training_rank, host_name) ((last_over_time(training_finding_active{training_finding_kind="overflow",
      training_rank!=""}[1m]) == 1) or on (training_run_id) (last_over_time(training_finding_active{training_finding_kind="overflow"}[1m])
      == 1))) and on (training_run_id) job:training_ranks:count
    labels:
      alert: TrainingOverflow
  - alert: TrainingOverflow
    expr: max by (training_run_id) (rank:training_alert:value{alert="TrainingOverflow"})
    for: 2m
    labels:
      severity: critical
      scope: job
    annotations:
      summary: A job's values are no longer finite.
      description: Job {{ $labels.training_run_id }} still overflows at step {{ $value | printf "%.0f"
        }}. It began on {{ with $all := printf `sort_desc(rank:training_alert:value{alert="TrainingOverflow",
        training_run_id=%q})` $labels.training_run_id | query }}{{ with first $all }}{{ with .Labels.training_rank
        }}rank {{ . }} on {{ end }}{{ .Labels.host_name }}{{ end }}{{ if gt (len $all) 1 }} (one of {{
        len $all }}){{ end }}{{ end }}.
      runbook: docs/alerts.md#trainingoverflow
  - record: rank:training_alert:value
    expr: (max by (training_run_id, training_rank, host_name) (last_over_time(training_loss_scale[1m]))
      <= 1 and sum by (training_run_id, training_rank, host_name) (rate(training_loss_scale_skips_total[5m]))
      / (sum by (training_run_id, training_rank, host_name) (rate(training_step_duration_seconds_count[5m]))
      > 0) > 0.25) and on (training_run_id) job:training_ranks:count
    labels:
      alert: TrainingLossScaleCollapse
  - alert: TrainingLossScaleCollapse
    expr: min by (training_run_id) (rank:training_alert:value{alert="TrainingLossScaleCollapse"})
    for: 1m
    labels:
      severity: critical
      scope: job
    annotations:
      summary: A gradient scaler skips updates at its lowest scale.
      description: Job {{ $labels.training_run_id }} skips updates at a loss scale of {{ $value | printf
        "%g" }}, on {{ with $all := printf `sort(rank:training_alert:value{alert="TrainingLossScaleCollapse",
        training_run_id=%q})` $labels.training_run_id | query }}{{ with first $all }}{{ with .Labels.training_rank
        }}rank {{ . }} on {{ end }}{{ .Labels.host_name }}{{ end }}{{ if gt (len $all) 1 }} (one of {{
        len $all }}){{ end }}{{ end }}.
      runbook: docs/alerts.md#traininglossscalecollapse
  - record: rank:training_alert:value
    expr: (quantile by (training_run_id) (0.5, rank:training_waiting:ratio) - on (training_run_id) group_right
      () (rank:training_waiting:ratio < on (training_run_id) group_left () 0.5 * quantile by (training_run_id)
      (0.5, rank:training_waiting:ratio)) > 0.1) and on (training_run_id) job:training_ranks:count
    labels:
      alert: TrainingStraggler
  - alert: TrainingStraggler
    expr: max by (training_run_id) (rank:training_alert:value{alert="TrainingStraggler"})
    for: 2m
    labels:
      severity: warning
      scope: job
    annotations:
      summary: Some ranks keep the others waiting.
      description: Job {{ $labels.training_run_id }} spends {{ $value | humanizePercentage }} of each
        step waiting for {{ with $all := printf `sort_desc(rank:training_alert:value{alert="TrainingStraggler",
        training_run_id=%q})` $labels.training_run_id | query }}{{ with first $all }}{{ with .Labels.training_rank
        }}rank {{ . }} on {{ end }}{{ .Labels.host_name }}{{ end }}{{ if gt (len $all) 1 }} (one of {{
        len $all }}){{ end }}{{ end }}.
      runbook: docs/alerts.md#trainingstraggler
  - record: rank:training_alert:value
    expr: (sum by (training_run_id, training_rank, host_name) (rate(training_phase_time_seconds_total{training_phase="data"}[5m]))
      / (sum by (training_run_id, training_rank, host_name) (rate(training_step_duration_seconds_sum[5m]))
      > 0) and on (training_run_id, host_name) (last_over_time(training_finding_active{training_finding_kind="input_bound"}[1m])
      == 1)) and on (training_run_id) job:training_ranks:count
    labels:
      alert: TrainingInputBound
  - alert: TrainingInputBound
    expr: max by (training_run_id) (rank:training_alert:value{alert="TrainingInputBound"})
    for: 10m
    labels:
      severity: warning
      scope: job
    annotations:
      summary: A job waits for its data.
      description: Job {{ $labels.training_run_id }} spends {{ $value | humanizePercentage }} of each
        step waiting for data, on {{ with $all := printf `sort_desc(rank:training_alert:value{alert="TrainingInputBound",
        training_run_id=%q})` $labels.training_run_id | query }}{{ with first $all }}{{ with .Labels.training_rank
        }}rank {{ . }} on {{ end }}{{ .Labels.host_name }}{{ end }}{{ if gt (len $all) 1 }} (one of {{
        len $all }}){{ end }}{{ end }}.
      runbook: docs/alerts.md#traininginputbound
  - record: rank:training_alert:value
    expr: (((sum by (training_run_id, training_rank, host_name) (rate(training_step_duration_seconds_sum[5m]))
      > 0) / (sum by (training_run_id, training_rank, host_name) (rate(training_step_duration_seconds_count[5m]))
      > 0)) / on (training_run_id) group_left () (quantile_over_time(0.5, job:training_step_seconds:mean5m[3h]
      offset 15m) and count_over_time(job:training_step_seconds:mean5m[3h] offset 15m) >= 40) > 1.25)
      and on (training_run_id) job:training_ranks:count
    labels:
      alert: TrainingSlowdown
  - alert: TrainingSlowdown
    expr: max by (training_run_id) (rank:training_alert:value{alert="TrainingSlowdown"})
    for: 10m
    labels:
      severity: warning
      scope: job
    annotations:
      summary: A job's steps have become slower.
      description: Job {{ $labels.training_run_id }} takes {{ $value | printf "%.2f" }} times its usual
        step time, on {{ with $all := printf `sort_desc(rank:training_alert:value{alert="TrainingSlowdown",
        training_run_id=%q})` $labels.training_run_id | query }}{{ with first $all }}{{ with .Labels.training_rank
        }}rank {{ . }} on {{ end }}{{ .Labels.host_name }}{{ end }}{{ if gt (len $all) 1 }} (one of {{
        len $all }}){{ end }}{{ end }}.
      runbook: docs/alerts.md#trainingslowdown
  - record: rank:training_alert:value
    expr: (max by (training_run_id, training_rank, host_name) (last_over_time(training_goodput_ratio[1m]))
      < 0.7) and on (training_run_id) job:training_ranks:count
    labels:
      alert: TrainingLowGoodput
  - alert: TrainingLowGoodput
    expr: min by (training_run_id) (rank:training_alert:value{alert="TrainingLowGoodput"})
    for: 1h
    labels:
      severity: warning
      scope: job
    annotations:
      summary: A job spends much of its time outside steps.
      description: Job {{ $labels.training_run_id }} has trained for only {{ $value | humanizePercentage
        }} of its time, on {{ with $all := printf `sort(rank:training_alert:value{alert="TrainingLowGoodput",
        training_run_id=%q})` $labels.training_run_id | query }}{{ with first $all }}{{ with .Labels.training_rank
        }}rank {{ . }} on {{ end }}{{ .Labels.host_name }}{{ end }}{{ if gt (len $all) 1 }} (one of {{
        len $all }}){{ end }}{{ end }}.
      runbook: docs/alerts.md#traininglowgoodput
  - record: rank:training_alert:value
    expr: (max by (training_run_id, training_rank, host_name) (last_over_time(ascend_allocator_memory_peak_bytes{ascend_allocator_state="allocated"}[1m]))
      / max by (training_run_id, training_rank, host_name) (last_over_time(hw_gpu_memory_limit_bytes{ascend_memory_kind="hbm"}[1m]))
      > 0.95) and on (training_run_id) job:training_ranks:count
    labels:
      alert: TrainingDeviceMemoryNearLimit
  - alert: TrainingDeviceMemoryNearLimit
    expr: max by (training_run_id) (rank:training_alert:value{alert="TrainingDeviceMemoryNearLimit"})
    for: 5m
    labels:
      severity: warning
      scope: job
    annotations:
      summary: A rank's tensors nearly fill its device.
      description: Job {{ $labels.training_run_id }} has used {{ $value | humanizePercentage }} of device
        memory, on {{ with $all := printf `sort_desc(rank:training_alert:value{alert="TrainingDeviceMemoryNearLimit",
        training_run_id=%q})` $labels.training_run_id | query }}{{ with first $all }}{{ with .Labels.training_rank
        }}rank {{ . }} on {{ end }}{{ .Labels.host_name }}{{ end }}{{ if gt (len $all) 1 }} (one of {{
        len $all }}){{ end }}{{ end }}.
      runbook: docs/alerts.md#trainingdevicememorynearlimit
  - record: rank:training_alert:value
    expr: (max by (training_run_id, training_rank, host_name) (last_over_time(training_container_memory_usage_bytes[1m]))
      / max by (training_run_id, training_rank, host_name) (last_over_time(training_container_memory_limit_bytes[1m]))
      > 0.95 or max by (training_run_id, training_rank, host_name) (last_over_time(system_memory_usage_bytes{system_memory_state="used"}[1m]))
      / max by (training_run_id, training_rank, host_name) (last_over_time(system_memory_limit_bytes[1m]))
      > 0.95) and on (training_run_id) job:training_ranks:count
    labels:
      alert: TrainingHostMemoryNearLimit
  - alert: TrainingHostMemoryNearLimit
    expr: max by (training_run_id) (rank:training_alert:value{alert="TrainingHostMemoryNearLimit"})
    for: 5m
    labels:
      severity: warning
      scope: job
    annotations:
      summary: A job nearly fills its container or machine.
      description: Job {{ $labels.training_run_id }} uses {{ $value | humanizePercentage }} of host memory,
        on {{ with $all := printf `sort_desc(rank:training_alert:value{alert="TrainingHostMemoryNearLimit",
        training_run_id=%q})` $labels.training_run_id | query }}{{ with first $all }}{{ with .Labels.training_rank
        }}rank {{ . }} on {{ end }}{{ .Labels.host_name }}{{ end }}{{ if gt (len $all) 1 }} (one of {{
        len $all }}){{ end }}{{ end }}.
      runbook: docs/alerts.md#traininghostmemorynearlimit
  - record: rank:training_alert:value
    expr: (0 * group by (training_run_id, training_rank, host_name, training_finding_kind) ((last_over_time(training_finding_active{training_finding_kind!~"hang|crash|overflow|input_bound|slowdown|device_fault"}[1m])
      == 1)) + on (training_run_id) group_left () (max by (training_run_id) (last_over_time(training_step_current[1m]))
      or max by (training_run_id) (last_over_time(training_step_current[10m]))) or 0 * group by (training_run_id,
      training_rank, host_name, training_finding_kind) ((last_over_time(training_finding_active{training_finding_kind!~"hang|crash|overflow|input_bound|slowdown|device_fault"}[1m])
      == 1))) and on (training_run_id) job:training_ranks:count
    labels:
      alert: TrainingFinding
  - alert: TrainingFinding
    expr: max by (training_run_id, training_finding_kind) (rank:training_alert:value{alert="TrainingFinding"})
    for: 15m
    labels:
      severity: warning
      scope: job
    annotations:
      summary: A finding with no alert of its own stays open.
      description: Job {{ $labels.training_run_id }} has an open {{ $labels.training_finding_kind }} finding
        at step {{ $value | printf "%.0f" }}, on {{ with $all := printf `sort_desc(rank:training_alert:value{alert="TrainingFinding",
        training_run_id=%q, training_finding_kind=%q})` $labels.training_run_id $labels.training_finding_kind
        | query }}{{ with first $all }}{{ with .Labels.training_rank }}rank {{ . }} on {{ end }}{{ .Labels.host_name
        }}{{ end }}{{ if gt (len $all) 1 }} (one of {{ len $all }}){{ end }}{{ end }}.
      runbook: docs/alerts.md#trainingfinding
  - record: rank:training_alert:value
    expr: (sum by (training_run_id, training_rank, host_name) ((max_over_time(training_monitor_dropped_total[10m])
      unless training_monitor_dropped_total offset 10m) > 0 or increase(training_monitor_dropped_total[10m])
      > 0)) and on (training_run_id) job:training_ranks:count
    labels:
      alert: TelemetryDropped
  - alert: TelemetryDropped
    expr: max by (training_run_id) (rank:training_alert:value{alert="TelemetryDropped"})
    for: 5m
    labels:
      severity: warning
      scope: job
    annotations:
      summary: The monitor loses some of a job's telemetry.
      description: Job {{ $labels.training_run_id }} lost {{ $value | printf "%.0f" }} items of telemetry
        in 10 minutes, on {{ with $all := printf `sort_desc(rank:training_alert:value{alert="TelemetryDropped",
        training_run_id=%q})` $labels.training_run_id | query }}{{ with first $all }}{{ with .Labels.training_rank
        }}rank {{ . }} on {{ end }}{{ .Labels.host_name }}{{ end }}{{ if gt (len $all) 1 }} (one of {{
        len $all }}){{ end }}{{ end }}.
      runbook: docs/alerts.md#telemetrydropped
  - record: rank:training_alert:value
    expr: (max by (training_run_id, training_rank, host_name) (last_over_time(training_monitor_lag_seconds[1m]))
      > 60) and on (training_run_id) job:training_ranks:count
    labels:
      alert: TelemetryLagging
  - alert: TelemetryLagging
    expr: max by (training_run_id) (rank:training_alert:value{alert="TelemetryLagging"})
    for: 5m
    labels:
      severity: warning
      scope: job
    annotations:
      summary: A job's telemetry waits in its recording.
      description: Job {{ $labels.training_run_id }} has telemetry that has waited {{ $value | humanizeDuration
        }}, on {{ with $all := printf `sort_desc(rank:training_alert:value{alert="TelemetryLagging", training_run_id=%q})`
        $labels.training_run_id | query }}{{ with first $all }}{{ with .Labels.training_rank }}rank {{
        . }} on {{ end }}{{ .Labels.host_name }}{{ end }}{{ if gt (len $all) 1 }} (one of {{ len $all
        }}){{ end }}{{ end }}.
      runbook: docs/alerts.md#telemetrylagging
- name: otel-ascend-devices
  rules:
  - record: device:training_rank:timestamp
    expr: max by (host_name, hw_id, training_run_id, training_rank) (timestamp(hw_status{hw_state="ok",
      training_rank!=""}))
  - alert: DeviceFailed
    expr: max by (host_name, hw_id) (max by (host_name, hw_id) (last_over_time(hw_status{hw_state="failed"}[1m])
      == 1) * max by (host_name, hw_id) (last_over_time(ascend_device_alarm[1m])) or 3 * max by (host_name,
      hw_id) (last_over_time(hw_status{hw_state="failed"}[1m]) == 1)) * on (host_name, hw_id) group_left
      (training_run_id, training_rank) (topk by (host_name, hw_id) (1, max_over_time(device:training_rank:timestamp[1h]))
      > bool 0) or on (host_name, hw_id) max by (host_name, hw_id) (max by (host_name, hw_id) (last_over_time(hw_status{hw_state="failed"}[1m])
      == 1) * max by (host_name, hw_id) (last_over_time(ascend_device_alarm[1m])) or 3 * max by (host_name,
      hw_id) (last_over_time(hw_status{hw_state="failed"}[1m]) == 1))
    for: 15s
    labels:
      severity: critical
      scope: device
    annotations:
      summary: A device has a critical alarm, or is gone.
      description: Device {{ $labels.hw_id }} on {{ $labels.host_name }}{{ with $labels.training_run_id
        }} (job {{ . }}, rank {{ $labels.training_rank }}){{ end }} has failed, with alarm level {{ $value
        | printf "%.0f" }}.
      runbook: docs/alerts.md#devicefailed
  - alert: DeviceUncorrectedErrors
    expr: max by (host_name, hw_id) (increase(hw_errors_total{error_type="uncorrected"}[30m]) > 0) * on
      (host_name, hw_id) group_left (training_run_id, training_rank) (topk by (host_name, hw_id) (1, max_over_time(device:training_rank:timestamp[1h]))
      > bool 0) or on (host_name, hw_id) max by (host_name, hw_id) (increase(hw_errors_total{error_type="uncorrected"}[30m])
      > 0)
    for: 15s
    labels:
      severity: critical
      scope: device
    annotations:
      summary: A device's memory has errors that ECC could not correct.
      description: Device {{ $labels.hw_id }} on {{ $labels.host_name }}{{ with $labels.training_run_id
        }} (job {{ . }}, rank {{ $labels.training_rank }}){{ end }} had {{ $value | printf "%.0f" }} uncorrected
        memory errors in 30 minutes.
      runbook: docs/alerts.md#deviceuncorrectederrors
  - alert: DeviceDegraded
    expr: max by (host_name, hw_id) (max by (host_name, hw_id) (last_over_time(hw_status{hw_state="degraded"}[1m])
      == 1) * max by (host_name, hw_id) (last_over_time(ascend_device_alarm[1m])) or 3 * max by (host_name,
      hw_id) (last_over_time(hw_status{hw_state="degraded"}[1m]) == 1)) * on (host_name, hw_id) group_left
      (training_run_id, training_rank) (topk by (host_name, hw_id) (1, max_over_time(device:training_rank:timestamp[1h]))
      > bool 0) or on (host_name, hw_id) max by (host_name, hw_id) (max by (host_name, hw_id) (last_over_time(hw_status{hw_state="degraded"}[1m])
      == 1) * max by (host_name, hw_id) (last_over_time(ascend_device_alarm[1m])) or 3 * max by (host_name,
      hw_id) (last_over_time(hw_status{hw_state="degraded"}[1m]) == 1))
    for: 2m
    labels:
      severity: warning
      scope: device
    annotations:
      summary: A device has a minor or major alarm.
      description: Device {{ $labels.hw_id }} on {{ $labels.host_name }}{{ with $labels.training_run_id
        }} (job {{ . }}, rank {{ $labels.training_rank }}){{ end }} is degraded, with alarm level {{ $value
        | printf "%.0f" }}.
      runbook: docs/alerts.md#devicedegraded
  - alert: DeviceCorrectedErrors
    expr: max by (host_name, hw_id) (increase(hw_errors_total{error_type="corrected"}[30m]) > 100) * on
      (host_name, hw_id) group_left (training_run_id, training_rank) (topk by (host_name, hw_id) (1, max_over_time(device:training_rank:timestamp[1h]))
      > bool 0) or on (host_name, hw_id) max by (host_name, hw_id) (increase(hw_errors_total{error_type="corrected"}[30m])
      > 100)
    for: 2m
    labels:
      severity: warning
      scope: device
    annotations:
      summary: A device's memory needs many corrections.
      description: Device {{ $labels.hw_id }} on {{ $labels.host_name }}{{ with $labels.training_run_id
        }} (job {{ . }}, rank {{ $labels.training_rank }}){{ end }} had {{ $value | printf "%.0f" }} corrected
        memory errors in 30 minutes.
      runbook: docs/alerts.md#devicecorrectederrors
  - alert: DeviceHot
    expr: max by (host_name, hw_id) (last_over_time(hw_temperature_celsius[1m]) > 95) * on (host_name,
      hw_id) group_left (training_run_id, training_rank) (topk by (host_name, hw_id) (1, max_over_time(device:training_rank:timestamp[1h]))
      > bool 0) or on (host_name, hw_id) max by (host_name, hw_id) (last_over_time(hw_temperature_celsius[1m])
      > 95)
    for: 2m
    labels:
      severity: warning
      scope: device
    annotations:
      summary: A device is too hot.
      description: Device {{ $labels.hw_id }} on {{ $labels.host_name }}{{ with $labels.training_run_id
        }} (job {{ . }}, rank {{ $labels.training_rank }}){{ end }} is at {{ $value | printf "%.0f" }}
        °C.
      runbook: docs/alerts.md#devicehot
- name: otel-ascend-collectors
  rules:
  - alert: GatewaysDown
    expr: count(up{job="otelcol", tier="gateway"}) unless count(up{job="otelcol", tier="gateway"} == 1)
    for: 1m
    keep_firing_for: 5m
    labels:
      severity: critical
      scope: pipeline
    annotations:
      summary: No gateway answers, so no job is watched.
      description: None of the {{ $value | printf "%.0f" }} gateways answers.
      runbook: docs/alerts.md#gatewaysdown
  - alert: CollectorDown
    expr: up{job="otelcol"} == 0
    for: 5m
    labels:
      severity: warning
      scope: pipeline
    annotations:
      summary: A Collector does not answer.
      description: The {{ $labels.tier }} Collector {{ $labels.instance }} does not answer.
      runbook: docs/alerts.md#collectordown
  - alert: CollectorDropping
    expr: sum by (instance) (label_replace(((max_over_time(otelcol_exporter_send_failed_spans{job="otelcol",
      exporter!="prometheus_remote_write"}[10m]) unless otelcol_exporter_send_failed_spans{job="otelcol",
      exporter!="prometheus_remote_write"} offset 10m) > 0 or increase(otelcol_exporter_send_failed_spans{job="otelcol",
      exporter!="prometheus_remote_write"}[10m]) > 0), "lost", "spans", "", "") or label_replace(((max_over_time(otelcol_exporter_send_failed_log_records{job="otelcol",
      exporter!="prometheus_remote_write"}[10m]) unless otelcol_exporter_send_failed_log_records{job="otelcol",
      exporter!="prometheus_remote_write"} offset 10m) > 0 or increase(otelcol_exporter_send_failed_log_records{job="otelcol",
      exporter!="prometheus_remote_write"}[10m]) > 0), "lost", "log_records", "", "") or label_replace(((max_over_time(otelcol_exporter_send_failed_metric_points{job="otelcol",
      exporter!="prometheus_remote_write"}[10m]) unless otelcol_exporter_send_failed_metric_points{job="otelcol",
      exporter!="prometheus_remote_write"} offset 10m) > 0 or increase(otelcol_exporter_send_failed_metric_points{job="otelcol",
      exporter!="prometheus_remote_write"}[10m]) > 0), "lost", "metric_points", "", ""))
    for: 1m
    labels:
      severity: warning
      scope: pipeline
    annotations:
      summary: A Collector's data is refused for good.
      description: Collector {{ $labels.instance }} lost {{ $value | printf "%.0f" }} items in 10 minutes.
      runbook: docs/alerts.md#collectordropping
  - alert: CollectorQueueFilling
    expr: max by (instance) (otelcol_exporter_queue_size{job="otelcol"} / otelcol_exporter_queue_capacity{job="otelcol"})
      > 0.5
    for: 5m
    labels:
      severity: warning
      scope: pipeline
    annotations:
      summary: A Collector's queue is over half full.
      description: A queue of Collector {{ $labels.instance }} is {{ $value | humanizePercentage }} full.
      runbook: docs/alerts.md#collectorqueuefilling
