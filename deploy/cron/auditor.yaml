# /etc/auditor/auditor.yaml, for cron or the systemd timer. configs/auditor.example.yaml lists every setting.
consul:
  http_addr: 127.0.0.1:8500
  token_file: /etc/auditor/consul-token # remove it if ACLs are off
slack:
  webhook_url_file: /etc/auditor/slack-webhook-url # remove it to run without Slack

specs:
  - /etc/auditor/specs
state:
  file: /var/lib/auditor/state.db
outputs:
  - /var/lib/auditor/report.html
