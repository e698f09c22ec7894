# The least Nomad ACL policy for auditor --nomad.
#
#   nomad acl policy apply auditor nomad-policy.hcl
#   nomad acl token create -name=auditor -policy=auditor

# Jobs, with their allocations, deployments and evaluations. With fewer namespaces, jobs in the others are unchecked.
namespace "*" {
  capabilities = ["list-jobs", "read-job"]
}

# The Consul datacenter that each node registers in.
node {
  policy = "read"
}
