package audit

import "consul-auditor/internal/finding"

const (
	instanceCountID = "instance-count"
	tagDriftID      = "tag-drift"
	tagOrderID      = "tag-order"
	metaDriftID     = "meta-drift"
	fieldDriftID    = "field-drift"
	checkDriftID    = "check-drift"
)

var specRules = []Rule{
	{
		ID: "missing-service", Severity: finding.Error, Basis: OnSpecs, whole: missingService,
		Summary: "An expected service, sidecar or named instance is absent",
		Explanation: `Fires when a spec expects a service and a consistent read confirms that the catalog has no instance of it. What ACLs hide, what could not be read and what lies outside the scanned scope is listed as unchecked instead.

A sidecar that is absent along with its service is not reported twice. A Nomad job of which nothing runs is one finding. If that job was found in a folder it is info, unless it was seen running before or the config sets exhaustive.`,
	},
	{
		ID: "unexpected-service", Severity: finding.Info, Basis: OnSpecs, whole: unexpectedService,
		Summary: "No spec names a registered service",
		Explanation: `Fires for each service that no spec names. It is a warning where a spec file or the config sets exhaustive.

It never fires for Consul's and Nomad's own services, without specs, or while a spec could not be read.`,
	},
	{
		ID: instanceCountID, Severity: finding.Warning, Basis: OnSpecs, whole: instanceCount,
		Summary:     "A service has too few or too many instances",
		Explanation: `Counts registered instances, whatever their health, in each datacenter that has the service. For a Nomad job the range allows for canaries and scaling. Where the specs name every instance of a service, as Terraform does, any further instance is one too many.`,
	},
	{
		ID: tagDriftID, Severity: finding.Error, Basis: OnSpecs, whole: driftOf(tagDriftID),
		Summary: "An instance's tags differ from the spec's",
		Explanation: `Compares tags as a multiset: a tag that is lacking, extra or repeated another number of times is drift. Null and empty are the same. Tags are not compared where the spec turns enable_tag_override on, and role tags are left out.

With Nomad job files, this and every other difference is info while at least one allocation of the group matches in full, since a file cannot say what is in mid-deploy. It takes its usual severity after 30 minutes, or when none matches. --nomad is exact at once.`,
	},
	{
		ID: tagOrderID, Severity: finding.Warning, Basis: OnSpecs, whole: driftOf(tagOrderID), eachService: siblingOrder,
		Summary: "An instance has the spec's tags in another order",
		Explanation: `Order matters to templates that read tags by position, and to writers that compare lists. Nomad compares tags as sets, so a job update that only reorders them never reaches Consul until the allocation is replaced.

It never fires where the source has no order, or under tag_order: ignore. For a service that no spec names, it is info when siblings hold the same tags in different orders.`,
	},
	{
		ID: metaDriftID, Severity: finding.Warning, Basis: OnSpecs, whole: driftOf(metaDriftID),
		Summary:     "A meta key is absent, different or extra",
		Explanation: `One finding for each service and key. A spec file checks only the keys that it lists. Sources that declare all meta also report extra keys, except those that a writer adds by itself, such as external-source.`,
	},
	{
		ID: fieldDriftID, Severity: finding.Error, Basis: OnSpecs, whole: driftOf(fieldDriftID),
		Summary:     "Port, address, weights, kind, tag override or upstreams differ",
		Explanation: `One finding for each service and field. A field that the spec leaves out, or that is chosen at run time like a dynamic port, is not checked. Upstreams are compared by name and local port, in any order.`,
	},
	{
		ID: checkDriftID, Severity: finding.Warning, Basis: OnSpecs, whole: driftOf(checkDriftID),
		Summary:     "A declared health check is not registered",
		Explanation: `An instance without its check counts as passing, and gets traffic whatever state it is in. Checks are matched by ID or name. Their settings and status are not compared, and further checks are allowed.`,
	},
	{
		ID: "namespace-drift", Severity: finding.Error, Basis: OnSpecs, whole: namespaceDrift,
		Summary:     "Expected in one namespace or partition, and found in another",
		Explanation: `One finding for a service or config entry that is absent where the spec wants it and present elsewhere, in place of a missing and an unexpected one. It fires on Community Edition too, where writers ignore a spec's namespace without a word.`,
	},
	{
		ID: "duplicate-owner", Severity: finding.Warning, Basis: OnSpecs, whole: duplicateOwner,
		Summary:     "Two specs declare one config entry or instance differently",
		Explanation: `Whichever writer ran last wins, so the catalog goes back and forth between the two. Declarations that agree are no finding. An instance counts as one where both specs give its node and ID.`,
	},
}
