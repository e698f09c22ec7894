Kind = "ingress-gateway"
Name = "edge"
TLS {
  Enabled       = true
  TLSMinVersion = "TLSv1_2"
}
Defaults {
  MaxConnections     = 100
  MaxPendingRequests = 0
}
Listeners = [
  {
    Port     = 8443
    Protocol = "http"
    Services = [
      { Name = "web", Hosts = ["b.example.com", "a.example.com"], MaxConnections = 0 },
      { Name = "cart", RequestHeaders { Set { Authorization = "Bearer not-a-real-token" } } },
    ]
    TLS { Enabled = false }
  },
  { Port = 5432, Services { Name = "payments" } },
]
