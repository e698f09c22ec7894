services:
  - name: web
    count: 3
    tags: [http, v2, "zone=${any}"]
    port: 8080
  - name: checkout
    count: 2
    tags: [grpc, pci]
    meta: {team: payments}
  - name: cart
    tags: [http]
  - name: search
  - name: postgres
    roles: {primary: 1}
