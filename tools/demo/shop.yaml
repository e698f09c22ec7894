services:
  - name: web
    count: 3
    tags: [http, v2]
    port: 8080
  - name: checkout
    meta: {team: payments}
  - name: search
  - name: cart
    count: {min: 0}
  - name: coupons
    count: {min: 0}
