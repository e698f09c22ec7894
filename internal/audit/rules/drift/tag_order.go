package drift

import (
	"fmt"
	"slices"
	"strings"

	"consul-auditor/internal/audit"
	"consul-auditor/internal/audit/match"
	"consul-auditor/internal/catalog"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/phrase"
)

// TagOrder is the rule tag-order.
var TagOrder = &audit.Rule{
	ID: "tag-order", Severity: finding.Warning, Requires: "specs", Needs: allSpecs,
	Announced: "after the hold; after 30 minutes if it may be a rollout",
	Summary:   "An instance has the spec's tags in another order",
	Explanation: `Fires when an instance has the tags of its spec in another order. That matters to templates which read tags by position, and to writers which compare lists.

It does not fire under tag_order: ignore, or where the source gives no order. For a service that no spec names, it is info when instances have the same tags in different orders.

Example: the spec says [http, v2], and an instance has [v2, http]. That is a warning.

Register the tags in one order. Nomad compares tags as sets and never repairs their order, so replace its allocations.`,
	Check: findReorderedTags, CheckService: compareSiblings,
}

func findReorderedTags(in *audit.Input) audit.Result {
	result := reportDifferences(in, match.TagsReordered, func(*match.Difference) string { return "the tags are in another order" })
	for at := range result.Findings {
		if f := &result.Findings[at]; f.Writer == catalog.WriterNomad {
			f.Advice = "Nomad compares tags as sets and never repairs their order. Replace the allocations (nomad job restart -reschedule)" + orUpdate
		}
	}
	for _, open := range in.Open {
		if s := in.Service(open.ServiceKey()); s != nil && len(fieldDrifts(in.Facts, s, match.TagsDiffer)) > 0 {
			result.NotChecked(open, "the tags now differ in more than their order")
		}
	}
	return result
}

// compareSiblings finds instances of a service that no spec names which hold the same tags in different orders.
func compareSiblings(facts *audit.Facts, s *match.Service) []audit.Draft {
	differs := func(i *catalog.Instance) bool { return !slices.Equal(i.Tags, s.Instances[0].Tags) }
	if len(s.Expected) > 0 || !slices.ContainsFunc(s.Instances, differs) {
		return nil
	}
	type order struct{ set, list string }
	orders := make([]order, len(s.Instances))
	holders := map[order]int{}
	// usual gives, for each set of tags, an instance that has them in their most common order.
	usual := map[string]int{}
	for at, i := range s.Instances {
		o := order{strings.Join(slices.Sorted(slices.Values(i.Tags)), "\x00"), strings.Join(i.Tags, "\x00")}
		orders[at] = o
		holders[o]++
		leader, seen := usual[o.set]
		if !seen || holders[o] > holders[orders[leader]] {
			usual[o.set] = at
		}
	}
	var odd []*catalog.Instance
	var sibling *catalog.Instance
	for at, o := range orders {
		leader := usual[o.set]
		if o == orders[leader] {
			continue
		}
		if len(odd) == 0 {
			sibling = s.Instances[leader]
		}
		odd = append(odd, s.Instances[at])
	}
	if len(odd) == 0 {
		return nil
	}
	f := facts.About(odd...)
	f.Severity = finding.Info
	f.Field = "tags"
	f.Expected = catalog.List(sibling.Tags)
	f.Nodes = []string{sibling.Node}
	f.Actual = catalog.List(odd[0].Tags)
	f.Message = fmt.Sprintf("the tags are in another order than their siblings' on %d of %s",
		len(odd), phrase.Count(len(s.Instances), "instance"))
	f.Advice = "Register the tags in one order everywhere: templates that read them by position differ from node to node."
	return []audit.Draft{f}
}
