# The least Consul ACL policy for the auditor, on Consul Enterprise. It follows Consul's documentation,
# and was not run against an Enterprise server. Create it in the default partition and namespace:
#
#   consul acl policy create -name auditor -rules @consul-policy-enterprise.hcl
#   consul acl token create -description auditor -policy-name auditor

partition_prefix "" {
  node_prefix "" {
    policy = "read"
  }

  # Services, their checks and intentions, and most config entries. It also lists the namespaces.
  namespace_prefix "" {
    service_prefix "" {
      policy = "read"
    }
  }

  # The other config entries, such as exported-services. It also lets the token read the private key in an
  # inline-certificate entry. Without it, specs for those kinds cannot be checked.
  mesh = "read"

  # The state of cluster peerings. Without it, peerings and the upstreams to peers are listed as not checked.
  peering = "read"

  # Optional: an agent's metrics and name, for the rules silent-rewrites and agent-out-of-sync.
  # agent_prefix "" {
  #   policy = "read"
  # }
}

# Optional: the list of partitions, for --partition '*', and the rate-limit config entry.
# operator = "read"
