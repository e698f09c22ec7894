# The least Consul ACL policy for the auditor, on Community Edition.
#
#   consul acl policy create -name auditor -rules @consul-policy.hcl
#   consul acl token create -description auditor -policy-name auditor

node_prefix "" {
  policy = "read"
}

# Services, their checks and intentions, and most config entries.
service_prefix "" {
  policy = "read"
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
