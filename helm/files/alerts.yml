# Transom's alert rules. Each has a section in docs/monitoring.md.
# A chart reads only its own files, so config/prometheus/alerts.yml is a link to this one.
groups:
  - name: transom
    rules:
      - alert: TransomPipelineHalted
        expr: max by (namespace, job, pipeline) (transom_pipeline_state{state="halted"}) == 1
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.pipeline }} has halted rather than give a wrong result."
          runbook: docs/monitoring.md#transompipelinehalted

      # A worker whose pipelines have all halted exits, and so shows here and not above.
      - alert: TransomWorkerDown
        expr: up{job=~".*transom.*"} == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The worker at {{ $labels.instance }} does not answer."
          runbook: docs/monitoring.md#transomworkerdown

      - alert: TransomPipelineWaiting
        expr: sum by (namespace, job, instance, pipeline) (transom_pipeline_state{state=~"waiting|joining"}) == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.pipeline }} cannot start or go on at {{ $labels.instance }}."
          runbook: docs/monitoring.md#transompipelinewaiting

      # `unless`, because a watermark that is missing is stalled too.
      - alert: TransomWatermarkStalled
        expr: |
          sum by (namespace, job, pipeline) (rate(transom_records_total[5m])) > 0
          unless max by (namespace, job, pipeline) (delta(transom_watermark_timestamp_seconds[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.pipeline }} reads records, but its watermark stands still."
          runbook: docs/monitoring.md#transomwatermarkstalled

      - alert: TransomLagGrowing
        expr: |
          sum by (namespace, job, pipeline) (transom_consumer_lag_records) > 10000
          and sum by (namespace, job, pipeline) (transom_consumer_lag_records)
            > sum by (namespace, job, pipeline) (transom_consumer_lag_records offset 10m)
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.pipeline }} falls ever further behind its input."
          runbook: docs/monitoring.md#transomlaggrowing

      - alert: TransomLateShareHigh
        expr: |
          sum by (namespace, job, pipeline) (rate(transom_records_total{outcome="late"}[5m]))
            / sum by (namespace, job, pipeline) (rate(transom_records_total[5m])) > 0.01
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the records of {{ $labels.pipeline }} are late."
          runbook: docs/monitoring.md#transomlatesharehigh

      - alert: TransomRejectedShareHigh
        expr: |
          sum by (namespace, job, pipeline) (rate(transom_records_total{outcome="rejected"}[5m]))
            / sum by (namespace, job, pipeline) (rate(transom_records_total[5m])) > 0.01
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the records of {{ $labels.pipeline }} are rejected."
          runbook: docs/monitoring.md#transomrejectedsharehigh

      - alert: TransomNoCommits
        expr: |
          (
            sum by (namespace, job, instance, pipeline) (transom_consumer_lag_records) > 0
            or sum by (namespace, job, instance, pipeline) (increase(transom_commit_failures_total[5m])) > 0
          )
          and on (namespace, job, instance, pipeline) transom_pipeline_state{state="running"} == 1
          unless on (namespace, job, instance, pipeline) time() - transom_last_commit_timestamp_seconds < 120
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.pipeline }} has work at {{ $labels.instance }}, but commits nothing."
          runbook: docs/monitoring.md#transomnocommits
