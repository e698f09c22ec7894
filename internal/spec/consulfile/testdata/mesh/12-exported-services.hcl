Kind = "exported-services"
Name = "default"
Services = [
  { Name = "web", Consumers = [{ Peer = "west" }, { peer_name = "east" }] },
  { Name = "shop", Consumers { Peer = "east" } },
]
