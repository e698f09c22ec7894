Kind     = "service-defaults"
Name     = "payments"
Protocol = "tcp"
Destination {
  Addresses = ["pay.example.com", "192.0.2.1"]
  Port      = 443
}
