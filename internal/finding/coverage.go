package finding

import (
	"slices"

	"consul-auditor/internal/catalog"
)

// Coverage says what an audit checked, and so which earlier findings may resolve.
// The zero value checked nothing.
type Coverage struct {
	Catalog catalog.Coverage
	// Rules holds the rules that had everything that they need.
	Rules map[string]bool
	// Held holds the IDs of findings that are still true but were folded into another.
	Held map[string]bool
	// Unknown holds services that could not be judged, such as those of a job that could not be read.
	Unknown map[catalog.ServiceKey]bool
}

// Checked reports whether the audit would have found f again, were it still true.
func (c Coverage) Checked(f *Finding) bool {
	service := catalog.ServiceKey{Scope: f.Scope, Name: f.Service}
	switch {
	case !c.Rules[f.Rule] || c.Held[f.ID] || c.Unknown[service]:
		return false
	case f.Kind != "":
		return c.everySite(f.Scope, func(s catalog.Scope) bool { return c.Catalog.SeesEntries(s, f.Kind) })
	}
	return c.everySite(f.Scope, func(s catalog.Scope) bool {
		// Where absence cannot be verified, what is absent is in Unknown, and the rest was seen.
		z := c.Catalog.Site(s)
		return z != nil && z.Visibility == catalog.Unverifiable ||
			c.Catalog.SeesService(catalog.ServiceKey{Scope: s, Name: f.Service})
	})
}

// everySite asks about each site that the scope may mean: a finding about something absent can lack a datacenter.
func (c Coverage) everySite(scope catalog.Scope, sees func(catalog.Scope) bool) bool {
	var answers []bool
	for _, z := range c.Catalog.Sites {
		if (scope.Datacenter == "" || scope.Datacenter == z.Datacenter) &&
			(scope.Partition == "" || scope.Partition == z.Partition || !z.Enterprise) {
			s := catalog.Scope{Datacenter: z.Datacenter, Partition: z.Partition, Namespace: scope.Namespace}
			answers = append(answers, sees(s))
		}
	}
	return len(answers) > 0 && !slices.Contains(answers, false)
}

// Lost reports whether the part of the catalog that f is about could not be read at all.
func (c Coverage) Lost(f *Finding) bool { return !c.everySite(f.Scope, c.Catalog.Read) }
