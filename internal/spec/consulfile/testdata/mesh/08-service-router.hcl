Kind = "service-router"
Name = "cart"
Routes {
  Match {
    HTTP {
      PathRegex  = "/v[0-9]+/.*"
      Methods    = ["put"]
      Header     = [{ Name = "z", Exact = 1 }, { Name = "a", Prefix = "x", Invert = true }]
      QueryParam = [{ Name = "debug", Present = true }]
    }
  }
  Destination {
    ServiceSubset         = "v2"
    IdleTimeout           = "3600s"
    NumRetries            = 3
    RetryOnConnectFailure = true
    RetryOn               = ["reset", "5xx"]
    ResponseHeaders { Add { Cache-Control = "no-store" } }
  }
}
Routes {}
