terraform {
  required_providers {
    consul = { source = "registry.terraform.io/hashicorp/consul" }
  }
}

resource "consul_node" "rds" {
  name    = "rds"
  address = "127.0.0.10"
  meta    = { "external-node" = "true" }
}

resource "consul_service" "db" {
  for_each   = toset(["a", "b"])
  name       = "orders-db"
  service_id = "orders-db-${each.key}"
  node       = consul_node.rds.name
  port       = 5432
  tags       = ["zeta", "alpha", "zeta", consul_node.rds.id]
  meta       = { engine = "pg", dsn = sensitive("not-a-real-secret") }
  weights    = { passing = 7 }

  # No agent owns the node, so nothing runs this check.
  check {
    check_id = "orders-db-${each.key}-tcp"
    name     = "tcp"
    tcp      = "127.0.0.10:5432"
    interval = "60s"
    timeout  = "1500ms"
  }
}

module "caches" {
  source = "./caches"
  node   = consul_node.rds.name
}

resource "consul_catalog_entry" "legacy" {
  node    = "legacy"
  address = "127.0.0.12"
  service {
    name = "legacy"
    tags = ["zeta", "alpha", "zeta", "mid", "beta"]
  }
}

resource "consul_agent_service" "local" {
  name = "local"
  port = 8080
  tags = ["zeta", "alpha"]
}

resource "consul_config_entry" "proxy" {
  kind        = "proxy-defaults"
  name        = "global"
  config_json = jsonencode({ Config = { protocol = "http", envoy_dogstatsd_url = sensitive("udp://not-a-real-host:9125") } })
}

resource "consul_config_entry" "ingress" {
  kind        = "ingress-gateway"
  name        = "edge"
  config_json = jsonencode({ Listeners = [{ Port = 8080, Protocol = "HTTP", Services = [{ Name = "web" }] }] })
  depends_on  = [consul_config_entry.proxy]
}

resource "consul_config_entry_service_defaults" "cart" {
  name                     = "cart"
  protocol                 = "http"
  mode                     = "transparent"
  local_connect_timeout_ms = 250
  meta                     = { owner_team = "shop" }
  mesh_gateway { mode = "local" }
  transparent_proxy {
    outbound_listener_port = 15001
    dialed_directly        = false
  }
  expose {
    paths {
      path            = "/health"
      local_path_port = 8080
      listener_port   = 21500
    }
  }
  # No upstream_config: the provider crashes on reading one back from Consul 1.14.
}

resource "consul_config_entry_service_resolver" "cart" {
  name            = consul_config_entry_service_defaults.cart.name
  connect_timeout = "90s"
  request_timeout = "0s"
  default_subset  = "v1"
  subsets {
    name         = "v1"
    filter       = "Service.Meta.version == v1"
    only_passing = true
  }
  subsets {
    name         = "v2"
    filter       = ""
    only_passing = false
  }
  failover {
    subset_name = "*"
    datacenters = ["dc3", "dc2"]
  }
  load_balancer {
    policy = "ring_hash"
    ring_hash_config { minimum_ring_size = 1024 }
    hash_policies {
      field       = "header"
      field_value = "session"
    }
    hash_policies { source_ip = true }
  }
}

resource "consul_config_entry_service_splitter" "cart" {
  name = consul_config_entry_service_resolver.cart.name
  splits {
    weight         = 33.333
    service        = "cart"
    service_subset = "v2"
    request_headers {
      set    = { X-Split = "two" }
      remove = ["X-Debug"]
    }
    response_headers {
      add = { X-Served-By = "v2" }
    }
  }
  splits {
    weight         = 66.667
    service        = "cart"
    service_subset = "v1"
  }
}

resource "consul_config_entry_service_router" "cart" {
  name       = consul_config_entry_service_splitter.cart.name
  depends_on = [consul_config_entry.proxy]
  routes {
    match {
      http {
        path_prefix = "/admin"
        methods     = ["post"]
        header {
          name    = "X-Debug"
          present = true
        }
        query_param {
          name  = "page"
          exact = "0"
        }
      }
    }
    destination {
      service               = "web"
      request_timeout       = "90s"
      idle_timeout          = "0s"
      num_retries           = 2
      retry_on_status_codes = [503, 502]
      request_headers {
        add = { X-From = "cart" }
      }
      response_headers {
        add = { Cache-Control = "no-store" }
      }
    }
  }
}

resource "consul_config_entry_service_intentions" "cart" {
  name = consul_config_entry_service_defaults.cart.name
  sources {
    name   = "*"
    action = "deny"
  }
  sources {
    name = "web"
    type = "consul"
    permissions {
      action = "allow"
      http {
        path_exact = "/items"
        methods    = ["GET"]
      }
    }
  }
}
