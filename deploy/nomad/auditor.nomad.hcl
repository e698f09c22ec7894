# Audits the catalog against the jobs that this Nomad runs. docs/deployment.md has the steps.

variable "consul_addr" {
  type    = string
  default = "127.0.0.1:8500"
}

variable "schedule" {
  type    = string
  default = "*/15 * * * *"
}

variable "watch" {
  type    = string
  default = "2m"
}

job "auditor" {
  type = "batch"

  periodic {
    crons            = [var.schedule]
    prohibit_overlap = true
  }

  group "auditor" {
    # Each run is a new job, so only a volume keeps the history. Define it on one client.
    volume "state" {
      type   = "host"
      source = "auditor"
    }

    # Drift exits with 0. A broken audit is tried once more, and then fails the run.
    restart {
      attempts = 1
      mode     = "fail"
    }
    reschedule {
      attempts = 0
    }

    task "scan" {
      driver = "exec"

      config {
        command = "/usr/local/bin/auditor"
        args = [
          "scan", "--nomad", "--watch=${var.watch}", "--fail-on=never",
          "--state=/var/lib/auditor/state.db",
          # nomad alloc fs can read the allocation's folder.
          "--output=${NOMAD_ALLOC_DIR}/report.html",
        ]
      }

      volume_mount {
        volume      = "state"
        destination = "/var/lib/auditor"
      }

      # The task's own identity is its NOMAD_TOKEN, and its socket needs no TLS settings.
      identity {
        env = true
      }
      env {
        NOMAD_ADDR       = "unix://${NOMAD_SECRETS_DIR}/api.sock"
        CONSUL_HTTP_ADDR = var.consul_addr
      }

      # Each item of the variable nomad/jobs/auditor becomes an environment variable.
      template {
        destination = "secrets/env"
        env         = true
        change_mode = "noop"
        data        = <<-EOT
          {{ if nomadVarExists "nomad/jobs/auditor" }}{{ with nomadVar "nomad/jobs/auditor" }}{{ range .Tuples }}
          {{ .K }}={{ .V | trimSpace | toJSON }}
          {{ end }}{{ end }}{{ end }}
        EOT
      }

      # See docs/performance.md.
      resources {
        cpu    = 200
        memory = 384
      }
    }
  }
}
