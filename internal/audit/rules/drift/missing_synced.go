package drift

import (
	"fmt"
	"slices"

	"consul-auditor/internal/audit"
	"consul-auditor/internal/audit/match"
	"consul-auditor/internal/catalog"
	"consul-auditor/internal/evidence"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/workload"
)

// syncField tells a finding on a Service that catalog sync has not registered.
const syncField = "sync"

func (a *absences) addUnsyncedServices() {
	for _, s := range a.Workload.UnsyncedServices() {
		site := a.Snapshot.Coverage.Site(s.Key.Scope)
		if site.Visibility != catalog.Full || len(site.Namespaces) > 0 {
			a.Note("the sync of some Kubernetes Services", "they may be in a part of the catalog that was not read")
			continue
		}
		name := s.Namespace + "/" + s.Name
		f := audit.Draft{Finding: finding.Finding{
			Scope: s.Key.Scope, Service: s.Key.Name, Field: syncField, Count: 1, Writer: catalog.WriterK8sSync,
			Message: fmt.Sprintf("the Service %q has an address and is not registered, although catalog sync has registered others like it", name),
			Advice: "See that the catalog sync of consul-k8s runs, and look at its log. " +
				`If the Service is not meant for Consul, annotate it with consul.hashicorp.com/service-sync: "false".`,
		}}
		if !site.Enterprise {
			f.Namespace = catalog.Default
		}
		f.Down = a.Service(f.ServiceKey()) == nil
		f.Objects = []finding.Object{{Kind: workload.KindService, Namespace: s.Namespace}}
		f.Absent = audit.Absence{Service: f.ServiceKey(), Count: 1}
		f.MustLast(finding.Symptom{What: name, MustLast: s.Lag}, finding.Awaited)
		f.RestsOn(evidence.Kubernetes)
		a.Add(f)
	}
}

func (a *absences) judgeOpenSync(open *finding.Finding) {
	if !a.isRegistered(open) {
		a.Drop(open, "its Service is gone, has no address, or is not synced any more")
	}
}

// isRegistered looks in every namespace that the finding may mean.
func (a *absences) isRegistered(open *finding.Finding) bool {
	return slices.ContainsFunc(a.Services, func(s *match.Service) bool { return s.Name == open.Service && open.Admits(s.Scope) })
}
