# Prometheus alert rules for auditor serve. Give each auditor a job label of its own.
groups:
  - name: auditor-serve
    rules:
      - alert: AuditorQuiet
        # By job, so that a pod which was replaced is not missed for a day.
        expr: |
          (group by (job) (present_over_time(auditor_audit_complete[1d])) unless group by (job) (auditor_audit_complete))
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
        # The window spans two scheduled reports, and one failure leaves it before the alert fires.
        expr: increase(auditor_delivery_failures_total[20m]) > 0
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
