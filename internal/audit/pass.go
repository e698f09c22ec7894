package audit

import (
	"time"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/secret"
	"consul-auditor/internal/spec"
)

// Input is everything that an audit depends on.
type Input struct {
	// Specs may be nil.
	Specs    *spec.Set
	Snapshot *catalog.Snapshot
	Memory   finding.Memory
	// Agents is nil if no agent's metrics were sampled.
	Agents   []catalog.AgentActivity
	Settings Settings
	// Masker may be nil, and a new one is then made from the specs.
	Masker *secret.Masker
	Now    time.Time
}

// pass is one audit under way. Rules read it, and tell it what they could not check.
type pass struct {
	Input
	// services holds the services of every site that was read, sorted, and byKey the same by key.
	services []*service
	byKey    map[catalog.ServiceKey]*service
	result   *finding.Result
	changes  *changeIndex
	// claims holds what became of each expected service, in the order of the specs.
	claims []*claim
	groups map[allocationGroup]bool
	// narrowed holds the places in result.Unchecked of the failures that ACLs caused, by site.
	narrowed map[*catalog.Site][]int
}

// service is a live service and what the specs say of it.
type service struct {
	catalog.ServiceKey
	instances []*catalog.Instance
	// expected holds the expectations that name this service.
	expected []*spec.Service
	// slots and verdicts are worked out once, and kept while the instances and expectations stay the same.
	slots    []*slot
	verdicts []verdict
	judged   bool
}

// unchecked lists something that the audit says nothing about. It does not make the audit incomplete.
func (p *pass) unchecked(what, why string) {
	p.result.Unchecked = append(p.result.Unchecked, finding.Unchecked{What: what, Why: why})
}

// hidden records that ACLs keep something that was asked for out of sight, which view-incomplete then reports.
func (p *pass) hidden(site *catalog.Site, what, why string) {
	p.narrowed[site] = append(p.narrowed[site], len(p.result.Unchecked))
	p.result.Fail(what, why)
}

// checked lists something that the audit did cover, for the report's last line.
func (p *pass) checked(what string) { p.result.Checked = append(p.result.Checked, what) }

// blind says that a rule could not have found its earlier findings again, so that they stay open.
func (p *pass) blind(rule string) { delete(p.result.Coverage.Rules, rule) }

// hold keeps an earlier finding from resolving although it is not reported.
func (p *pass) hold(id string) { p.result.Coverage.Held[id] = true }

// about starts a finding on some instances of one service.
func (p *pass) about(instances ...*catalog.Instance) finding.Finding {
	first := instances[0]
	f := finding.Finding{Scope: first.Scope, Service: first.Service, Count: len(instances), Writer: p.Snapshot.Writer(first)}
	for _, i := range instances[:min(len(instances), finding.MaxInstances)] {
		f.Instances = append(f.Instances, finding.Instance{Node: i.Node, ID: i.ID})
	}
	return f
}
