services {
  name = "checked"
  port = 21400
  checks = [
    { ttl = "1h" },
    { id = "own-id", name = "own name", ttl = "1h" },
  ]
  check { ttl = "2h" }
  connect {
    sidecar_service {
      port = 21405
      check { ttl = "1h" }
      proxy {
        upstreams {
          destination_name = "db"
          local_bind_port  = 21401
        }
        upstreams {
          destination_type = "prepared_query"
          destination_name = "nearest"
          local_bind_port  = 21402
        }
      }
    }
  }
}

services {
  name = "lone-proxy"
  kind = "connect-proxy"
  port = 21403
  proxy {
    destination_service_name = "checked"
    upstreams                = [{ destination_name = "db", local_bind_socket_path = "/run/db.sock" }]
  }
}

services {
  name = "gateway"
  kind = "mesh-gateway"
  port = 21404
}
