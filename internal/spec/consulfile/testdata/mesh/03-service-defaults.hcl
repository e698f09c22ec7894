Kind                        = "service-defaults"
Name                        = "Shop"
Protocol                    = "HTTP2"
external_sni                = ""
local_connect_timeout_ms    = "250"
balance_inbound_connections = "exact_balance"
UpstreamConfig = {
  Defaults = {
    MeshGateway = { Mode = "remote" }
    Limits      = { MaxConnections = 0, MaxPendingRequests = 10 }
    PassiveHealthCheck {
      Interval                  = "0.5m"
      MaxFailures               = 0
      enforcing_consecutive_5xx = 0
    }
  }
  Overrides {
    Name             = "db"
    ConnectTimeoutMs = 100
  }
}
