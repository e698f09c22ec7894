version: "2"

run:
  timeout: 15m
  allow-parallel-runners: true

linters:
  default: standard
  enable: [bodyclose, depguard, errorlint, exhaustive, gocritic, misspell, nilerr, nolintlint, revive, unconvert, unparam]
  settings:
    exhaustive:
      default-signifies-exhaustive: true
    depguard:
      rules:
        consul:
          files: ["!**/internal/scan/**", "!**/internal/configentry/keys.go", "!**/internal/testkit/**", "!**/tools/**", "!$test"]
          deny: [{pkg: github.com/hashicorp/consul, desc: only scan talks to Consul}]
        hcl:
          files: ["!**/internal/spec/**", "!**/internal/nomad/access.go", "!**/internal/testkit/**", "!$test"]
          deny: [{pkg: github.com/hashicorp/hcl, desc: only spec reads HCL files}]
        nomad:
          files: ["!**/internal/nomad/**", "!**/internal/testkit/**", "!$test"]
          deny: [{pkg: github.com/hashicorp/nomad, desc: only nomad talks to Nomad}]
        kubernetes:
          files: ["!**/internal/kubernetes/**", "!**/internal/testkit/**", "!$test"]
          deny: [{pkg: k8s.io/, desc: only kubernetes talks to Kubernetes}]
        cobra:
          files: ["!**/cmd/auditor/**"]
          deny: [{pkg: github.com/spf13/cobra, desc: only cmd/auditor has commands}]
        tables:
          files: ["!**/internal/report/**"]
          deny: [{pkg: github.com/olekukonko/tablewriter, desc: only report draws tables}]
        slack:
          files: ["!**/internal/notify/slack/**", "!$test"]
          deny: [{pkg: github.com/slack-go/slack, desc: only notify/slack talks to Slack}]
        sqlite:
          files: ["!**/internal/store/**", "!$test"]
          deny: [{pkg: modernc.org/sqlite, desc: only store opens the state file}]
        cron:
          files: ["!**/internal/daemon/**"]
          deny: [{pkg: github.com/robfig/cron, desc: only daemon schedules}]
        catalog:
          files: ["**/internal/catalog/**", "!$test"]
          deny: [{pkg: consul-auditor/, desc: catalog imports nothing of ours}]
        values:
          files: ["**/internal/finding/**", "**/internal/scan/**", "!$test"]
          list-mode: lax
          allow:
            - consul-auditor/internal/catalog
            - consul-auditor/internal/configentry
            - consul-auditor/internal/phrase
            - consul-auditor/internal/readonly
            - consul-auditor/internal/scan/agents
            - consul-auditor/internal/scan/transport
            - consul-auditor/internal/textfile
            - consul-auditor/internal/tree
            - consul-auditor/internal/wait
          deny: [{pkg: consul-auditor/, desc: these know only the catalog}]
        secret:
          files: ["**/internal/secret/**", "!$test"]
          list-mode: lax
          allow: [consul-auditor/internal/ascii, consul-auditor/internal/catalog, consul-auditor/internal/configentry, consul-auditor/internal/finding, consul-auditor/internal/tree]
          deny: [{pkg: consul-auditor/, desc: secret knows only plain values}]
        pure:
          files: ["**/internal/audit/**", "**/internal/evidence/**", "**/internal/history/**", "**/internal/lifecycle/**", "**/internal/owner/**", "**/internal/workload/**", "!$test"]
          list-mode: lax
          allow:
            - consul-auditor/internal/ascii
            - consul-auditor/internal/audit
            - consul-auditor/internal/catalog
            - consul-auditor/internal/configentry
            - consul-auditor/internal/evidence
            - consul-auditor/internal/finding
            - consul-auditor/internal/group
            - consul-auditor/internal/history
            - consul-auditor/internal/owner
            - consul-auditor/internal/phrase
            - consul-auditor/internal/secret
            - consul-auditor/internal/spec$
            - consul-auditor/internal/traefik$
            - consul-auditor/internal/tree
            - consul-auditor/internal/workload
          deny:
            - {pkg: consul-auditor/, desc: these know only plain values}
            - {pkg: os, desc: these are pure}
            - {pkg: net/http, desc: these are pure}
        families:
          files: ["!**/internal/audit/rules/**", "!$test"]
          deny: [{pkg: consul-auditor/internal/audit/rules/, desc: only the table knows single rules}]
        downstream:
          files: ["**/internal/report/**", "**/internal/notify/**", "**/internal/store/**", "**/internal/web/**", "!$test"]
          deny:
            - {pkg: consul-auditor/internal/scan, desc: nothing calls back upstream}
            - {pkg: consul-auditor/internal/spec, desc: nothing calls back upstream}
            - {pkg: consul-auditor/internal/audit, desc: nothing calls back upstream}
        engine:
          files: ["**/internal/engine/**", "!$test"]
          deny:
            - {pkg: consul-auditor/internal/scan, desc: the engine is given its sources}
            - {pkg: consul-auditor/internal/nomad, desc: the engine is given its sources}
            - {pkg: consul-auditor/internal/kubernetes, desc: the engine is given its sources}
            - {pkg: consul-auditor/internal/config, desc: the engine is given its settings}
  exclusions:
    presets: [std-error-handling]

formatters:
  enable: [goimports]
  settings:
    goimports:
      local-prefixes: [consul-auditor]
