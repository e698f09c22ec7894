package routing

import (
	"cmp"
	"slices"
	"strings"

	"consul-auditor/internal/audit"
	"consul-auditor/internal/audit/match"
	"consul-auditor/internal/catalog"
	"consul-auditor/internal/configentry"
	"consul-auditor/internal/finding"
)

// gatewayRejections quotes what Consul's controller says of API gateways and their routes.
func gatewayRejections(in *audit.Input) (drafts []audit.Draft) {
	for key, entry := range in.Snapshot.Entries {
		if len(entry.Rejections) == 0 || !in.Snapshot.Coverage.Read(key.Scope) || in.IsPlan() {
			continue
		}
		d := audit.Draft{Finding: finding.Finding{Scope: key.Scope, Kind: key.Kind, Service: key.Name, Count: 1, Writer: entry.Writer}}
		d.Source, _ = in.Plan().EntrySource(key)
		d.Message = "Consul does not serve it as it is written: " + strings.Join(entry.Rejections, "; ")
		d.Advice = "Correct what the status names. consul config read shows all of it."
		// Consul copies an entry to every datacenter, and its gateway runs in few.
		if !anyGatewayRuns(in, key.Site()) {
			d.Severity = finding.Info
		}
		for _, backend := range configentry.ReadRouting(entry).References {
			scope := key.Scope
			scope.Namespace = cmp.Or(backend.Namespace, scope.Namespace)
			d.CutsOff(catalog.ServiceKey{Scope: scope, Name: backend.Service})
		}
		drafts = append(drafts, d)
	}
	return drafts
}

func anyGatewayRuns(in *audit.Input, site catalog.Scope) bool {
	return slices.ContainsFunc(in.Services, func(s *match.Service) bool { return s.Site() == site && s.Instances[0].Kind == configentry.APIGateway })
}
