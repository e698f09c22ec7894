package mesh

import (
	"cmp"
	"slices"
	"strings"

	"consul-auditor/internal/audit"
	"consul-auditor/internal/catalog"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/phrase"
)

// ExplainsReferences is what follows from a finding that is given to AccountFor.
var ExplainsReferences = audit.Effects{Rules: []*audit.Rule{DanglingReference}}

// Dependants names the proxies and entries that send traffic to a service which has no instance, or to its sidecar.
// Empty parts of its scope stand for any.
func Dependants(facts *audit.Facts, service catalog.ServiceKey) []string {
	return senders(arrivalsAtAbsent(facts, service))
}

func arrivalsAtAbsent(facts *audit.Facts, service catalog.ServiceKey) []arrival {
	name := strings.ToLower(audit.WithoutSidecar(service.Name))
	return slices.DeleteFunc(slices.Clone(liveTraffic(facts).arrivals[name]), func(a arrival) bool {
		return !isAbsent(facts, service, a.Scope)
	})
}

// noteCallers shows a finding on the pages of the services that dial an absent one. Their teams are not told: its own is.
func noteCallers(f *audit.Draft, arrivals []arrival) {
	for _, a := range arrivals {
		for _, source := range a.sources() {
			if caller := (finding.Affected{Scope: source.Scope, Service: source.Name}); !slices.Contains(f.Affected, caller) {
				f.Affected = append(f.Affected, caller)
			}
		}
	}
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
		noteCallers(f, arrivalsAtAbsent(facts, service))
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
