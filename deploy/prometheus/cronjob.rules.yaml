# A Prometheus alert rule for the Kubernetes CronJob. It needs kube-state-metrics.
groups:
  - name: auditor-cronjob
    rules:
      - alert: AuditorCronJobQuiet
        # One that has never succeeded counts from its creation.
        expr: |
          time() - (
            max by (namespace, cronjob) (kube_cronjob_status_last_successful_time{cronjob=~"auditor(-.+)?"})
            or max by (namespace, cronjob) (kube_cronjob_created{cronjob=~"auditor(-.+)?"})
          ) > 3600
        labels: {severity: critical}
        annotations:
          summary: The CronJob {{ $labels.cronjob }} has completed no audit for an hour.
