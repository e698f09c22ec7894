package audit

import (
	"strings"
	"time"

	"consul-auditor/internal/catalog"
)

// The IDs of the rules that judge changes over time.
const (
	flappingID       = "flapping"
	rewriteChurnID   = "rewrite-churn"
	instanceChurnID  = "instance-churn"
	massRemovalID    = "mass-removal"
	silentRewritesID = "silent-rewrites"
)

// By default, churn is this many events in this time.
const (
	churnThreshold = 3
	churnWindow    = time.Hour
)

var churnRules = []Rule{flappingRule, rewriteChurnRule, instanceChurnRule, massRemovalRule, silentRewritesRule}

// jobKind says whether an instance is meant to last.
type jobKind int

const (
	unknownJob jobKind = iota
	batchJob
	lastingJob
)

// jobKinds returns a function that tells what kind of job an instance belongs to, even one that is gone.
func (p *pass) jobKinds() func(*trail) jobKind {
	kindOf := func(transient bool) jobKind {
		if transient {
			return batchJob
		}
		return lastingJob
	}
	var named map[string]jobKind
	var patterns []func(string) bool
	return func(t *trail) jobKind {
		if live := p.Specs.Allocations; live != nil {
			if job := live.ByID[catalog.AllocationID(t.id)].Job; job != nil {
				return kindOf(job.Transient)
			}
		}
		if named == nil {
			named = map[string]jobKind{}
			for _, e := range p.Specs.Services {
				switch {
				case e.Job == nil:
				case e.Name.Known() && named[e.Name.String()] != batchJob:
					named[e.Name.String()] = kindOf(e.Job.Transient)
				case !e.Name.Known() && !e.Name.Vacuous() && e.Job.Transient:
					patterns = append(patterns, e.Name.Match)
				}
			}
		}
		for _, matches := range patterns {
			if matches(t.Name) {
				return batchJob
			}
		}
		if isChildJobName(t.Name) || isChildJobName(t.id) {
			return batchJob
		}
		return named[t.Name]
	}
}

// isChildJobName spots the "periodic-TIME" and "dispatch-TIME" with which Nomad names each run of a job.
func isChildJobName(name string) bool {
	for _, marker := range []string{"periodic-", "dispatch-"} {
		if _, rest, found := strings.Cut(name, marker); found && rest != "" && '0' <= rest[0] && rest[0] <= '9' {
			return true
		}
	}
	return false
}

// inMaintenance reports whether an operator has taken the instance, or its node, out of service.
func (p *pass) inMaintenance(t *trail) bool {
	if i := p.Snapshot.Find(t.ServiceKey, t.node, t.id); i != nil {
		return p.Snapshot.Health(i) == catalog.Maintenance
	}
	return p.Snapshot.Nodes[t.last().NodeKey()].Health() == catalog.Maintenance
}

// withoutSidecar gives the name of the service that a sidecar is named after, and any other name as it is.
func withoutSidecar(name string) string { return strings.TrimSuffix(name, catalog.SidecarSuffix) }
