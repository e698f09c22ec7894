package pipeline

import (
	"slices"
	"strings"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/finding"
)

// accusation is a finding at one severity or, with no ID, a service that seems absent and may be hidden.
type accusation struct {
	id       string
	severity finding.Severity
	service  catalog.ServiceKey
}

// accuse lists what the result's new findings rest on, and reports whether there are any.
func (p *pipeline) accuse(r *finding.Result) (accused catalog.Recheck, fresh bool) {
	earlier := p.confirmed
	p.confirmed = map[accusation]bool{}
	isFresh := func(a accusation) bool {
		p.confirmed[a], fresh = true, fresh || !earlier[a]
		return !earlier[a]
	}
	// Info fails nothing and pages nobody, and there may be one for every service.
	least := finding.Warning
	if failsAt, fails := p.Config.FailsAt(); fails {
		least = min(least, failsAt, p.Config.Slack.MinSeverity)
	}
	for at := range r.Findings {
		f := &r.Findings[at]
		if f.Severity < least || f.Rule == "view-incomplete" || !isFresh(accusation{id: f.ID, severity: f.Severity}) {
			continue
		}
		accused.Entries = accused.Entries || f.Kind != ""
		accused.Nodes = accused.Nodes || f.Kind == "" && (f.Node != "" || f.Service == "")
		if f.Kind == "" {
			accused.Services = append(accused.Services, p.witnesses(f)...)
		}
	}
	for key := range r.Coverage.Unknown {
		if !r.Coverage.Catalog.SeesAll(key.Scope) && isFresh(accusation{service: key}) {
			accused.Services = append(accused.Services, key)
		}
	}
	return accused, fresh
}

// witnesses are the services whose instances a finding rests on.
func (p *pipeline) witnesses(f *finding.Finding) []catalog.ServiceKey {
	key := catalog.ServiceKey{Scope: f.Scope, Name: f.Service}
	keys := []catalog.ServiceKey{key}
	switch f.Rule {
	case "missing-service", "namespace-drift":
		keys[0].Partition, keys[0].Namespace = "", ""
	case "orphan-sidecar":
		for _, i := range p.memory.snapshot.Services[key] {
			if i.Proxy != nil {
				keys = append(keys, catalog.ServiceKey{Scope: f.Scope, Name: i.Proxy.DestinationService})
			}
		}
	case "endpoint-conflict", "doomed-registration", "routing-conflict", "shared-nomad-agent":
		// These name instances of other services too.
		for other := range p.memory.snapshot.Services {
			if slices.ContainsFunc(f.Instances, func(i finding.Instance) bool { return p.memory.snapshot.Find(other, i.Node, i.ID) != nil }) {
				keys = append(keys, other)
			}
		}
	}
	// A name that is partly unknown cannot be looked up.
	return slices.DeleteFunc(keys, func(k catalog.ServiceKey) bool {
		return f.Rule == "missing-service" && strings.Contains(k.Name, "${")
	})
}

func removedServices(changes []catalog.Change) (keys []catalog.ServiceKey) {
	for at := range changes {
		if c := &changes[at]; c.Type == catalog.Deregistered && c.ID != "" {
			keys = append(keys, c.ServiceKey())
		}
	}
	return slices.Compact(keys)
}
