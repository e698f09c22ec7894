# The files in /etc/auditor/secrets are the keys of the Secret "auditor".
# configs/auditor.example.yaml lists every setting.
consul:
  token_file: /etc/auditor/secrets/consul-token # remove it if ACLs are off
  # ca_file: /etc/auditor/secrets/consul-ca.pem # for an https:// address
slack:
  webhook_url_file: /etc/auditor/secrets/slack-webhook-url # remove it to run without Slack

kubernetes:
  live: true
# specs: [/etc/auditor/specs] # to audit the files in ../../settings/specs as well
state:
  file: /var/lib/auditor/state.db
outputs:
  - /var/lib/auditor/report.html
