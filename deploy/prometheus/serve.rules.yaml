# Prometheus alert rules for auditor serve.
groups:
  - name: auditor-serve
    rules:
      - alert: AuditorQuiet
        # In order: a target that no longer answers, a job that has gone, a job with fewer auditors than usual, and none at all.
        # The others go by job, so that a pod which was replaced is not missed for a day.
        expr: |
          group by (job, instance) (up == 0 and on (job, instance) present_over_time(auditor_audit_complete[1d]))
          or on (job) (group by (job) (present_over_time(auditor_audit_complete[1d])) unless group by (job) (auditor_audit_complete))
          or on (job) (
            count by (job) (auditor_audit_complete)
            < floor(quantile_over_time(0.5, count by (job) (auditor_audit_complete)[1d:5m]))
          )
          or absent_over_time(auditor_audit_complete[1d])
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: The Consul auditor is down or not scraped.

      - alert: AuditorStalled
        expr: time() - auditor_last_complete_audit_timestamp_seconds > 600 and auditor_audit_complete == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The Consul auditor answers, but has stopped auditing.

      - alert: AuditorBlind
        expr: auditor_audit_complete == 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: The Consul auditor cannot read all of the catalog or its specs. Its report says why.

      - alert: AuditorDeliveryFailing
        # A failure that the next attempt makes up for is over before the alert fires, also on the default schedule.
        expr: auditor_delivery_failing == 1
        for: 25m
        labels: {severity: warning}
        annotations:
          summary: The Consul auditor keeps failing to write to its {{ $labels.destination }} destination.

      - alert: ConsulCatalogErrors
        expr: sum by (job, rule) (auditor_findings{severity="error"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Open findings of {{ $labels.rule }} in the Consul catalog: {{ $value }}."
