# yaml-language-server: $schema=services.schema.json
#
# What should be in the catalog. A field that is left out is not checked, and ${name} stands for any text.
# `auditor init` prints such a file for today's catalog.

exhaustive: false # true makes a service that no spec names a warning

services:
  - name: web
    count: 3                          # default: at least one
    tags: [http, v2, "zone=${zone}"]  # all of them, in this order; [] expects none
    meta: {team: shop}                # only these keys are checked
    port: 8080
    checks: [web-http]                # health checks, by name
    sidecar: {}                       # expects web-sidecar-proxy, which inherits tags and meta

  - name: api
    count: {min: 2, max: 10}
    tags: [grpc, internal]
    tag_order: ignore                 # default: strict
    sidecar:
      tags: []
      meta: {team: platform}
      port: 21000

  - name: postgres
    healthy: 2                        # the fewest that Consul must be willing to hand out; default: 1
    roles: {primary: 1}               # passing instances that must carry the tag

  - name: payments-gateway
    address: payments.example.com
    datacenter: dc1                   # default: any that is scanned
    partition: default                # Consul Enterprise
    namespace: default                # Consul Enterprise
