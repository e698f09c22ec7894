# yaml-language-server: $schema=auditor.schema.json
#
# Every setting, for `auditor scan --config FILE` and `auditor serve --config FILE`. All are optional.
# The values are the defaults, but for specs, rules and waivers. Paths are relative to this file.
# Flags beat AUDITOR_* variables, which beat this file. It holds no secret, only the names of files that do.

# What is empty comes from the CONSUL_* variables, as in the Consul CLI.
consul:
  http_addr: ""        # HOST:PORT, https://... or unix://...
  token_file: ""       # read again when it rotates; consul-policy.hcl is the least policy
  ca_file: ""
  ca_path: ""
  client_cert: ""
  client_key: ""
  tls_server_name: ""
  agents: []           # further agents whose metrics are sampled for silent-rewrites

# What to read. ["*"] is all.
datacenters: []        # default: the agent's
partitions: []         # default: the agent's
namespaces: []         # default: all

# What should be there: files or folders. The kind of each spec is told from its content.
specs:
  - path: services.example.yaml # a plain string does when there is only a path
    vars: {}           # Nomad job variables for this path
    var_files: []
    datacenter: ""     # for the specs under this path that name none
    partition: ""
    namespace: ""
    exclude: []        # globs, such as "staging/**"
vars: {}               # Nomad job variables for every path
var_files: []
nomad: false           # also take expectations from the live Nomad at NOMAD_ADDR
exhaustive: false      # true makes a service that no spec names a warning, and a job that is not running an error

# How consul-k8s picks a Consul namespace, as in its Helm values.
kubernetes:
  mirroring: false
  mirroring_prefix: ""
  destination_namespace: ""

# Settings by rule. `auditor rules` lists them.
rules:
  tag-order: warning   # error, warning, info or off
  flapping: {severity: error, threshold: 3, window: 1h}

# Findings to set aside. They stay in the report, under their reason. * stands for any text.
waivers:
  - rule: meta-drift
    service: "legacy-*"
    field: meta.owner
    reason: moving to Nomad # required
    until: 2027-03-01  # the last day, in UTC; default: no end
  - node: "lab-*"
    datacenter: dc1
    partition: default
    namespace: "*"
    reason: lab machines come and go
  - kind: service-router # of a config entry
    service: checkout
    reason: the release tool edits it

format: table          # of standard output: table, json, html or markdown
outputs: []            # report files to write: .html, .json, .md or .txt

# For scan.
fail_on: warning       # exit with 1 from this severity: error, warning, info or never
watch: 0s              # follow the catalog this long first, to measure churn
quiet: false           # print nothing unless a finding opened or resolved, or the audit failed

state:
  file: ""             # default: one for each Consul address in $XDG_STATE_HOME/auditor
  disabled: false
  retention: 30d
  max_size_mb: 512

# Slack is on with a webhook, or with a bot token and a channel.
slack:
  webhook_url_file: "" # or AUDITOR_SLACK_WEBHOOK_URL
  token_file: ""       # or AUDITOR_SLACK_TOKEN
  channel: ""
  api_url: ""          # a relay in place of Slack's own API
  hold: 60s            # how long a finding must last before Slack hears of it
  reminder: 24h        # 0s for none
  min_severity: warning

serve:
  listen: 127.0.0.1:8080   # beyond loopback it needs AUDITOR_HTTP_TOKEN, or:
  proxy_authenticates: false
  schedule: "*/15 * * * *" # full audits, in UTC unless it starts with CRON_TZ=ZONE
  public_url: ""           # where people reach the report; Slack messages link to it
  report_dir: ""           # past reports; default: beside the state file
  keep_reports: 96
