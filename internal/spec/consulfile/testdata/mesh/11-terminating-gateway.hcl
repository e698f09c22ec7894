kind = "terminating-gateway"
name = "egress"
services = [
  { name = "mail", ca_file = "/etc/ca.pem", cert_file = "/etc/c.pem", key_file = "/etc/k.pem", sni = "mail.example.com" },
  { name = "*" },
]
