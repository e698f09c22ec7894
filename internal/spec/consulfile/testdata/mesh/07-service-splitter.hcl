kind = "service-splitter"
name = "cart"
splits = [
  {
    weight         = 99.995
    service_subset = "v1"
    request_headers {
      set { X-Split = "one", x_lower = "" }
      remove = ["X-Debug"]
    }
  },
  { service_subset = "v2" },
]
