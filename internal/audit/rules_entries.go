package audit

import "consul-auditor/internal/finding"

var entryRules = []Rule{
	{
		ID: "node-drift", Severity: finding.Warning, Basis: OnSpecs, whole: nodeDrift,
		Summary: "A declared node is absent, or its address or meta differ",
		Explanation: `Nodes are declared by Terraform's consul_node and consul_catalog_entry, and by a consul-k8s Registration. There is one finding for each node and field.

Only consul_node declares all of a node's meta, so only there is an extra key drift. Keys that Consul adds never are. A node that ACLs may hide is not reported as absent.`,
	},
	{
		ID: "config-entry-missing", Severity: finding.Error, Basis: OnSpecs, whole: configEntryMissing,
		Summary: "An expected config entry is absent",
		Explanation: `Fires when a Consul file, a Terraform resource or a consul-k8s resource declares a config entry and no datacenter that was scanned has it. Names are compared without regard to case, as in Consul.

If that kind of entry could not be read, or ACLs may hide it, the audit is incomplete and the entry is not called missing. An entry that is in another namespace or partition is namespace-drift instead.`,
	},
	{
		ID: "config-entry-drift", Severity: finding.Error, Basis: OnSpecs, whole: configEntryDrift,
		Summary: "A config entry differs from its spec",
		Explanation: `There is one finding for each entry and path, such as Protocol, Routes[0].Destination.Service or Sources[web].Action. A write replaces a whole entry, so a field that the spec does not have is drift too.

Both sides are normalised first. The spelling of keys and durations, empty and zero values, what the server fills in, and the order of intention sources, listeners and gateway services are never drift. The order of routes, splits, permissions and failover targets is.

Where two specs declare one entry differently, it is held against the nearer one, and duplicate-owner reports the two.`,
	},
}
