package load

import (
	"cmp"
	"fmt"
	"slices"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/configentry"
	"consul-auditor/internal/spec"
)

type resolverKey struct {
	origin spec.Origin
	catalog.Scope
	service string
}

// refuseUndefinedSubsets turns into errors the entries that lead to a subset which their own specs' resolver lacks.
// A service whose resolver no spec declares may have one from another writer.
func refuseUndefinedSubsets(set *spec.Set) {
	resolvers := map[resolverKey][]*spec.Entry{}
	for _, e := range set.Entries {
		if e.Kind == "service-resolver" {
			key := resolverKey{e.Origin, e.Scope, e.Name}
			resolvers[key] = append(resolvers[key], e)
		}
	}
	subsets := make(map[*spec.Entry]configentry.Subsets, len(resolvers))
	for _, same := range resolvers {
		for _, e := range same {
			subsets[e] = configentry.SubsetsOf(e.Entry)
		}
	}
	set.Entries = slices.DeleteFunc(set.Entries, func(e *spec.Entry) bool {
		for _, target := range configentry.SubsetTargets(e.Entry) {
			key := resolverKey{e.Origin, e.Scope, target.Service}
			key.Namespace = cmp.Or(target.Namespace, e.Namespace)
			declared := resolvers[key]
			defines := func(r *spec.Entry) bool { return r.Skips("Subsets") || subsets[r].Has(target.Subset) }
			if len(declared) > 0 && !e.Skips(target.Field) && !slices.ContainsFunc(declared, defines) {
				set.Errors = append(set.Errors, &spec.Error{File: e.Source.File, Line: e.Source.Line, Message: fmt.Sprintf(
					"%s leads to the subset %q of %q, which its resolver (%s) does not define",
					target.Field, target.Subset, target.Service, declared[0].Source)})
				return true
			}
		}
		return false
	})
}
