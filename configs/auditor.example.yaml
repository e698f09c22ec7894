# yaml-language-server: $schema=auditor.schema.json
#
# Every setting, for `auditor scan --config FILE` and `auditor serve --config FILE`. All are optional.
# The values are the defaults, but for specs, rules, overrides, waivers, owners and routes.
# Paths are relative to this file.
# Flags beat AUDITOR_* variables, which beat this file. It holds no secret, only the names of files that do.

name: ""               # under which findings and alerts are kept; default: this file's path

# What is empty comes from the CONSUL_* variables, as in the Consul CLI.
consul:
  http_addr: ""        # HOST:PORT, https://... or unix://...
  token_file: ""       # read again when it rotates; consul-policy.hcl is the least policy
  ca_file: ""
  ca_path: ""
  client_cert: ""
  client_key: ""
  tls_server_name: ""
  max_rate: 100        # requests a second, after a burst that a full read fits in; 0 is no cap
  agents: []           # further agents to ask for agent-out-of-sync and silent-rewrites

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
    provider: ""       # one of several Consul providers in Terraform state, such as consul.east
vars: {}               # Nomad job variables for every path
var_files: []
nomad: false           # also take expectations from the live Nomad at NOMAD_ADDR
exhaustive: false      # true makes a service that no spec names a warning, and a job that is not running an error

kubernetes:
  live: false          # also read the cluster that KUBECONFIG or the pod's service account names
  # How consul-k8s picks a Consul namespace, as in its Helm values.
  mirroring: false
  mirroring_prefix: ""
  destination_namespace: ""

# Settings by rule. `auditor rules` lists them.
rules:
  tag-order: warning   # error, warning, info or off
  flapping: {severity: error, threshold: 3, window: 1h}
  tag-drift: {hold: 15m} # how long it must last to be announced; default: slack.hold

# A rule's settings for some subjects. The first that selects a subject counts. * stands for any text.
overrides:
  - {rule: flapping, service: "mailer*", threshold: 10, window: 30m}
  - {rule: unhealthy-service, service: "*-preview", datacenter: dc1, partition: default, namespace: "*", severity: info}
  - {rule: unhealthy-service, service: checkout, hold: 15s}
  - {rule: node-failed, node: "spot-*", severity: "off"}
  - {rule: rewrite-churn, kind: service-splitter, severity: info}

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
    owner: payments
    reason: the release tool edits it

format: table          # of standard output: table, json, html, markdown or sarif
outputs: []            # report files to write: .html, .json, .md, .sarif or .txt

# For scan.
fail_on: warning       # exit with 1 from this severity: error, warning, info or never
watch: 0s              # follow the catalog this long first, to measure churn
quiet: false           # print nothing unless a finding opened or resolved, or the audit failed

# Credentials that neither their key nor their shape gives away.
secrets:
  keys: []             # of meta, tags, headers and config entries, such as dsn or "license_*"
  nomad_variables: []  # variables of job files
check_output: false    # true lets alerts and live pages quote the masked first line of a failing check

state:
  file: ""             # default: one for each Consul address in $XDG_STATE_HOME/auditor
  disabled: false
  retention: 30d
  max_size_mb: 512
  lock_timeout: 0s # how long a scan waits for another run of the same audit

# Slack is on with a webhook, or with a bot token and a channel.
slack:
  webhook_url_file: "" # or AUDITOR_SLACK_WEBHOOK_URL
  token_file: ""       # or AUDITOR_SLACK_TOKEN
  channel: ""
  api_url: ""          # a relay in place of Slack's own API
  hold: 60s            # how long a finding must last before Slack or Alertmanager hears of it
  reminder: 24h        # 0s for none
  min_severity: warning

# Which team a finding belongs to.
owner_keys: [team, owner] # a key of a service's meta, or a tag KEY=value
owners:                # the first that selects a finding counts, and beats owner_keys
  - {owner: payments, service: "pay-*", datacenter: dc1, partition: default, namespace: "*"}
  - {owner: network, kind: service-intentions, rule: config-entry-drift, field: "Sources*"}
  - {owner: storage, node: "db-*"}

# Where Slack is told. The first that selects a finding counts. The rest goes to the destination under slack.
routes:
  - {owner: payments, min_severity: error, webhook_url_file: payments.url}
  - {service: "search-*", datacenter: dc1, partition: default, namespace: "*", channel: "#search"}
  - {kind: service-intentions, rule: config-entry-drift, field: "Sources*", channel: "#network"}
  - {node: "db-*", channel: "#storage"}

# Every Traefik that routes by the catalog. Its routers are held against the tags.
traefik:
  urls: []             # of its API; or --traefik
  datacenter: ""       # whose catalog it reads; default: that of the agent in use
  token_file: ""       # a bearer token, or:
  username: ""
  password_file: ""
  ca_file: ""

# Alertmanager hears of every finding, whatever the routes say.
alertmanager:
  urls: []             # every member of a cluster; or AUDITOR_ALERTMANAGER_URLS
  token_file: ""       # a bearer token, or:
  username: ""
  password_file: ""
  ca_file: ""
  lifetime: 26h        # how long an alert fires after it was last sent; longer than the time between two scans
  min_severity: warning
  heartbeat: false     # true sends the alert auditor-heartbeat for as long as audits complete
  heartbeat_lifetime: 35m # how long it fires after the last complete audit

serve:
  listen: 127.0.0.1:8080   # beyond loopback it needs AUDITOR_HTTP_TOKEN, or:
  proxy_authenticates: false
  allow_silences: false    # true lets readers silence findings; it needs the token or the proxy
  schedule: "*/15 * * * *" # full audits, in UTC unless it starts with CRON_TZ=ZONE
  public_url: ""           # where people reach the report; Slack messages link to it
  report_dir: ""           # past reports; default: beside the state file
  keep_reports: 96
