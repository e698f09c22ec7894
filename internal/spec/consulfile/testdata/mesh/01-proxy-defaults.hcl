kind = "proxy-defaults"
mode = "transparent"
transparent_proxy {
  outbound_listener_port = 15001
  dialed_directly        = false
}
config {
  protocol                  = "http"
  envoy_prometheus_bind_url = ""
  retries                   = 0
  ratio                     = 0.50
  strict                    = false
  envoy_stats_tags          = ["a=b"]
  one_rule                  = [{ On = true }]
  two_rules                 = [{ n = 1 }, { n = 2 }]
  envoy_tracing_json        = <<JSON
{"http": {"name": "envoy.tracers.zipkin"}}
JSON
}
expose { checks = true }
meta {
  version = 1.5
  managed = true
  blank   = ""
}
