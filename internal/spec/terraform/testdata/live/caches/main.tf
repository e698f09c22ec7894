terraform {
  required_providers {
    consul = { source = "registry.terraform.io/hashicorp/consul" }
  }
}

variable "node" { type = string }

resource "consul_service" "cache" {
  count      = 2
  name       = "cache"
  service_id = "cache-${count.index}"
  node       = var.node
  tags       = ["zz", "aa"]
}
