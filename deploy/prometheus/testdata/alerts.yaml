# For promtool test rules.
rule_files: [../serve.rules.yaml, ../cronjob.rules.yaml]
evaluation_interval: 1m
tests:
  - name: a replaced pod, a short outage and one failed delivery raise nothing
    interval: 1m
    input_series:
      - {series: 'auditor_audit_complete{job="a", instance="old"}', values: 1x10 stale}
      - {series: 'auditor_last_complete_audit_timestamp_seconds{job="a", instance="old"}', values: 0+60x10 stale}
      - {series: 'auditor_audit_complete{job="a", instance="new"}', values: _x13 0x3 1x80}
      - {series: 'auditor_last_complete_audit_timestamp_seconds{job="a", instance="new"}', values: _x13 0x3 1020+60x80}
      - {series: 'auditor_delivery_failing{job="a", destination="report"}', values: 0x20 1x15 0x55}
      - {series: 'up{job="a", instance="old"}', values: 1x10 0x2 stale}
      - {series: 'up{job="other", instance="db"}', values: 0x90}
      - {series: 'auditor_audit_complete{job="overlap", instance="old"}', values: 1x17 stale}
      - {series: 'auditor_audit_complete{job="overlap", instance="new"}', values: _x14 1x76}
      - {series: 'auditor_findings{job="a", rule="tag-drift", severity="error"}', values: 0x20 1x2 0x60}
      - {series: 'auditor_findings{job="a", rule="tag-order", severity="warning"}', values: 4x90}
      - {series: 'kube_cronjob_created{namespace="n", cronjob="auditor"}', values: 0x90}
      - {series: 'kube_cronjob_status_last_successful_time{namespace="n", cronjob="auditor"}', values: 900x45 2700x45}
      - {series: 'kube_cronjob_created{namespace="n", cronjob="backup"}', values: 0x90}
    promql_expr_test:
      - {expr: 'count_over_time(ALERTS{alertstate="firing"}[90m])', eval_time: 90m, exp_samples: []}

  - name: one auditor of two goes away
    interval: 1m
    input_series:
      - {series: 'auditor_audit_complete{job="a"}', values: 1x5 stale}
      - {series: 'auditor_audit_complete{job="b"}', values: 1x30}
    alert_rule_test:
      - alertname: AuditorQuiet
        eval_time: 20m
        exp_alerts:
          - exp_labels: {job: a, severity: critical}
            exp_annotations: {summary: The Consul auditor is down or not scraped.}

  - name: one auditor of a job's two stops answering, and one of another job's two leaves its targets
    interval: 1m
    input_series:
      - {series: 'auditor_audit_complete{job="static", instance="dead"}', values: 1x60 stale}
      - {series: 'up{job="static", instance="dead"}', values: 1x60 0x30}
      - {series: 'auditor_audit_complete{job="static", instance="alive"}', values: 1x90}
      - {series: 'auditor_audit_complete{job="pods", instance="gone"}', values: 1x60 stale}
      - {series: 'auditor_audit_complete{job="pods", instance="alive"}', values: 1x90}
    alert_rule_test:
      - alertname: AuditorQuiet
        eval_time: 75m
        exp_alerts:
          - exp_labels: {job: static, instance: dead, severity: critical}
            exp_annotations: {summary: The Consul auditor is down or not scraped.}
          - exp_labels: {job: pods, severity: critical}
            exp_annotations: {summary: The Consul auditor is down or not scraped.}

  - name: no auditor was ever scraped
    interval: 1m
    alert_rule_test:
      - alertname: AuditorQuiet
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: The Consul auditor is down or not scraped.}

  - name: faults that last
    interval: 1m
    input_series:
      - {series: 'auditor_audit_complete{job="stalled"}', values: 1x70}
      - {series: 'auditor_last_complete_audit_timestamp_seconds{job="stalled"}', values: 60x70}
      - {series: 'auditor_audit_complete{job="blind"}', values: 0x70}
      - {series: 'auditor_last_complete_audit_timestamp_seconds{job="blind"}', values: 0x70}
      - {series: 'auditor_delivery_failing{job="a", destination="report"}', values: 0x9 1x60}
      - {series: 'auditor_findings{job="a", rule="flapping", severity="error"}', values: 2x70}
      - {series: 'kube_cronjob_created{namespace="n", cronjob="auditor"}', values: 0x70}
      - {series: 'kube_cronjob_created{namespace="n", cronjob="auditor-dc1"}', values: 0x70}
      - {series: 'kube_cronjob_status_last_successful_time{namespace="n", cronjob="auditor-dc1"}', values: 180x70}
    promql_expr_test:
      - expr: sum without (alertstate, severity) (ALERTS{alertstate="firing"})
        eval_time: 70m
        exp_samples:
          - {labels: '{alertname="AuditorStalled", job="stalled"}', value: 1}
          - {labels: '{alertname="AuditorBlind", job="blind"}', value: 1}
          - {labels: '{alertname="AuditorDeliveryFailing", job="a", destination="report"}', value: 1}
          - {labels: '{alertname="ConsulCatalogErrors", job="a", rule="flapping"}', value: 1}
          - {labels: '{alertname="AuditorCronJobQuiet", namespace="n", cronjob="auditor"}', value: 1}
          - {labels: '{alertname="AuditorCronJobQuiet", namespace="n", cronjob="auditor-dc1"}', value: 1}
