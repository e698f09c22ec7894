package mesh

import (
	"cmp"
	"slices"
	"strings"

	"consul-auditor/internal/audit"
	"consul-auditor/internal/catalog"
	"consul-auditor/internal/phrase"
)

// ExplainsReferences is what follows from a finding that is given to AccountFor.
var ExplainsReferences = audit.Effects{Rules: []*audit.Rule{DanglingReference}}

// Dependants names the proxies and entries that send traffic to a service which has no instance, or to its sidecar.
// Empty parts of its scope stand for any.
func Dependants(facts *audit.Facts, service catalog.ServiceKey) []string {
	name := strings.ToLower(audit.WithoutSidecar(service.Name))
	return senders(slices.DeleteFunc(slices.Clone(liveTraffic(facts).arrivals[name]), func(a arrival) bool {
		return !isAbsent(facts, service, a.Scope)
	}))
}

func isAbsent(facts *audit.Facts, service catalog.ServiceKey, in catalog.Scope) bool {
	return service.Admits(in) && facts.Service(catalog.ServiceKey{Scope: in, Name: service.Name}) == nil
}

// AccountFor makes a finding on absent services of its scope the one that tells of what points at them.
// It reports whether any traffic is sent to them.
func AccountFor(facts *audit.Facts, f *audit.Draft, names ...string) (dialled bool) {
	var dependants []string
	for _, name := range names {
		service := catalog.ServiceKey{Scope: f.Scope, Name: name}
		dependants = append(dependants, Dependants(facts, service)...)
		for _, site := range facts.Snapshot.Coverage.SitesFor(f.Scope) {
			here := catalog.ServiceKey{Scope: site.Scope(), Name: strings.ToLower(audit.WithoutSidecar(name))}
			here.Namespace = cmp.Or(f.Namespace, catalog.Default)
			if isAbsent(facts, service, here.Scope) {
				f.AccountsFor = append(f.AccountsFor, audit.Lack(here))
			}
		}
	}
	if len(dependants) > 0 {
		f.Message += "; traffic is still sent to it by " + phrase.Names(dependants)
	}
	return len(dependants) > 0
}
