Kind            = "service-resolver"
Name            = "cart"
ConnectTimeout  = "0s"
request_timeout = "1500ms"
DefaultSubset   = "v1"
Subsets "v1" { Filter = "Service.Meta.version == 1" }
Subsets "v2" {}
Failover = {
  "v1" = { Targets = [{ Datacenter = "dc3" }, { Service = "web" }] }
  "*"  = { Datacenters = "dc2" }
}
LoadBalancer {
  Policy = "ring_hash"
  RingHashConfig { MinimumRingSize = 1024 }
  HashPolicies { SourceIP = true }
  HashPolicies {
    Field      = "cookie"
    FieldValue = "session"
    CookieConfig { TTL = "90m" }
  }
}
