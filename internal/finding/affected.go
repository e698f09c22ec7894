package finding

import (
	"slices"
	"strings"
	"time"

	"consul-auditor/internal/catalog"
)

// Affected is a service that a finding hurts, although it may be about something else, such as a node.
type Affected struct {
	catalog.Scope
	Service string `json:"service"`
	Owner   string `json:"owner,omitempty"`
	// Down is true if Consul hands out no working instance of it.
	Down bool `json:"down"`
	// CutOff is true if traffic to or from it is lost, although its instances work.
	CutOff bool `json:"cut_off,omitempty"`
}

// Concerns reports whether picks selects the finding, as any of its owners or affected services sees it.
// It is the one judgement of what belongs to a team or a service, for the flags and the pages alike.
func (f *Finding) Concerns(picks func(*Finding) bool) bool {
	if picks(f) {
		return true
	}
	if len(f.Affected) == 0 && len(f.Owners) < 2 {
		return false
	}
	view := *f
	for _, view.Owner = range f.Owners {
		isOfAnAffected := slices.ContainsFunc(f.Affected, func(a Affected) bool { return a.Owner == view.Owner })
		if !isOfAnAffected && picks(&view) {
			return true
		}
	}
	for _, affected := range f.Affected {
		view.Scope, view.Service, view.Owner = affected.Scope, affected.Service, affected.Owner
		if picks(&view) {
			return true
		}
	}
	return false
}

// ServiceIsDown reports whether the finding tells that its own service is down, by itself or through what it explains.
func (f *Finding) ServiceIsDown() bool {
	return f.Down || slices.ContainsFunc(f.Affected, func(a Affected) bool { return a.Down && a.Service == f.Service })
}

// Told records that a receiver was sent a finding.
type Told struct {
	Time      time.Time
	FindingID string
	// Receiver is its name, and What is a word such as "opened" or "resolved".
	Receiver, What string
}

// WithOwners gives the finding with each team's name replaced.
func (f Finding) WithOwners(replace func(string) string) Finding {
	f.Owner = replace(f.Owner)
	for _, names := range []*[]string{&f.Owners, &f.AlsoFor} {
		*names = slices.Clone(*names)
		for at, name := range *names {
			(*names)[at] = replace(name)
		}
	}
	f.Affected = slices.Clone(f.Affected)
	for at := range f.Affected {
		f.Affected[at].Owner = replace(f.Affected[at].Owner)
	}
	return f
}

// AffectedServices names the services that it hurts, in lower case.
func (f *Finding) AffectedServices() []string {
	var names []string
	for _, affected := range f.Affected {
		names = append(names, strings.ToLower(affected.Service))
	}
	return names
}
