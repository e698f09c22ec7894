---
# Nothing but a comment.
---
apiVersion: v1
kind: ConfigMap
metadata: {name: alerts}
data:
  summary: "{{ $labels.instance }} is down"
---
apiVersion: consul.hashicorp.com/v1alpha1
kind: PeeringAcceptor
metadata: {name: east}
---
apiVersion: v1
kind: List
items:
  - apiVersion: consul.hashicorp.com/v1alpha1
    kind: ServiceDefaults
    metadata:
      name: cart
      namespace: shop
      annotations: {note: "{{ .kept }}"}
    spec:
      protocol: http
      mutualTLSMode: strict
      transparentProxy: {dialedDirectly: no}
      upstreamConfig:
        defaults: &limits
          connectTimeoutMs: 0x10
          passiveHealthCheck: {interval: 10s, enforcingConsecutive5xx: 0}
        overrides:
          - {<<: *limits, name: db, connectTimeoutMs: 5}
    status: {lastSyncedTime: 2027-01-02T10:00:00Z}
  - apiVersion: consul.hashicorp.com/v1alpha1
    kind: ServiceDefaults
    metadata: {name: leaving, deletionTimestamp: 2027-01-02T10:00:00Z}
---
apiVersion: consul.hashicorp.com/v1alpha1
kind: ServiceRouter
metadata: {name: cart, namespace: shop}
spec:
  routes:
    - match: {http: {header: [{name: x-version, exact: 1.10}]}}
      destination:
        service: web
        requestHeaders: {set: {x-canary: true, x-version: 1.10}}
---
apiVersion: consul.hashicorp.com/v1alpha1
kind: ServiceSplitter
metadata: {name: cart, namespace: shop}
spec:
  splits: [{weight: 33.333, service: a}, {weight: 66.667, service: b}]
---
apiVersion: consul.hashicorp.com/v1alpha1
kind: ServiceIntentions
metadata: {name: to-db, namespace: shop}
spec:
  destination: {name: db, namespace: data}
  sources: [{name: cart, action: allow}]
---
apiVersion: consul.hashicorp.com/v1alpha1
kind: ProxyDefaults
metadata: {name: global, namespace: consul}
spec:
  config: {protocol: http, envoy_dogstatsd_url: "udp://${HOST_IP}:9125", strict: false}
---
apiVersion: consul.hashicorp.com/v1alpha1
kind: Mesh
metadata: {name: mesh}
spec:
  transparentProxy: {meshDestinationsOnly: yes}
---
apiVersion: consul.hashicorp.com/v1alpha1
kind: IngressGateway
metadata: {name: edge}
spec:
  listeners: [{port: 5432, services: [{name: db}]}]
---
apiVersion: consul.hashicorp.com/v1alpha1
kind: TerminatingGateway
metadata: {name: any, namespace: shop}
spec:
  deployment: {gatewayName: egress, replicas: 2}
  services: [{name: mail, caFile: /ca.pem, secretRef: {name: ca}}]
---
apiVersion: consul.hashicorp.com/v1alpha1
kind: ExportedServices
metadata: {name: default}
spec:
  services: [{name: cart, consumers: [{peer: east}]}]
---
apiVersion: consul.hashicorp.com/v1alpha1
kind: SamenessGroup
metadata: {name: regions, namespace: consul}
spec:
  defaultForFailover: true
  members: [{partition: default}, {peer: east}]
---
apiVersion: consul.hashicorp.com/v1alpha1
kind: JWTProvider
metadata: {name: okta}
spec:
  jsonWebKeySet:
    remote: {uri: "https://idp.example.com/keys", cacheDuration: 5m}
---
apiVersion: consul.hashicorp.com/v1alpha1
kind: Registration
metadata: {name: billing}
spec:
  node: external
  address: external.test
  service:
    name: billing
    id: billing-1
    port: 443
    tags: [1.10, no, 0x1]
    meta: {version: 1.10}
    weights: {passing: 3}
  check: {checkId: billing-tcp, serviceId: billing-1}
