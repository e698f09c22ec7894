// Package evidence gives everything that rules judge by one shape: a value, when it was read, what it covers,
// and its error.
package evidence

import (
	"errors"
	"time"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/history"
	"consul-auditor/internal/spec"
)

// Kind names a source of evidence. The state file keeps these names.
type Kind string

// The kinds.
const (
	Catalog Kind = "catalog"
	Specs   Kind = "specs"
	Nomad   Kind = "nomad"
	History Kind = "history"
	// Kubernetes is a live cluster. Manifests are among the Specs.
	Kubernetes Kind = "kubernetes"
	// Agents are their metrics, and AgentStates their own services and checks.
	Agents      Kind = "agents"
	AgentStates Kind = "agent states"
	Members     Kind = "members"
	// Outputs are the checks that keep being written with no change of status.
	Outputs Kind = "check writes"
)

// ErrPending is the error of a source that is still being read for the first time.
var ErrPending = errors.New("it has not answered yet")

// Evidence is what one source said. The zero value is that of a source which the settings do not ask for.
type Evidence[T any] struct {
	Value T
	Reading
}

// Reading is the part of evidence that is the same for every source.
type Reading struct {
	// ReadAt is when the read began, so the value is at least that new.
	ReadAt time.Time
	Err    error
	// Omits says why the value does not cover a finding's scope and subject, or nothing if it does.
	Omits func(*finding.Finding) string
}

// Asked reports whether the settings ask for the source at all.
func (r *Reading) Asked() bool { return r.Omits != nil }

// Lacks says why a finding cannot be checked against the source, or nothing if it can.
func (r *Reading) Lacks(f *finding.Finding) string {
	switch {
	case !r.Asked():
		return ""
	case r.Err != nil:
		return r.Err.Error()
	}
	return r.Omits(f)
}

// Set is all the evidence of one evaluation.
type Set struct {
	Catalog Evidence[*catalog.Snapshot]
	// Specs are from files. Nomad is what live Nomad expects, and its allocations.
	Specs, Nomad Evidence[*spec.Set]
	// Kubernetes is what the resources in a live cluster expect, and its pods.
	Kubernetes  Evidence[*spec.Set]
	History     Evidence[*history.Past]
	Agents      Evidence[[]catalog.AgentActivity]
	AgentStates Evidence[[]catalog.AgentState]
	Members     Evidence[*catalog.Members]
	Outputs     Evidence[[]catalog.NoisyCheck]
}

// Of gives the reading of one source. A kind that is not known counts as not asked for.
func (s *Set) Of(kind Kind) *Reading {
	switch kind {
	case Catalog:
		return &s.Catalog.Reading
	case Specs:
		return &s.Specs.Reading
	case Nomad:
		return &s.Nomad.Reading
	case Kubernetes:
		return &s.Kubernetes.Reading
	case History:
		return &s.History.Reading
	case Agents:
		return &s.Agents.Reading
	case AgentStates:
		return &s.AgentStates.Reading
	case Members:
		return &s.Members.Reading
	case Outputs:
		return &s.Outputs.Reading
	}
	return &Reading{}
}

// OfHistory covers the sites that have been watched, or scanned more than once.
func OfHistory(past *history.Past, snapshot *catalog.Snapshot) Evidence[*history.Past] {
	omits := func(f *finding.Finding) string {
		for _, site := range snapshot.Coverage.SitesFor(f.Scope) {
			if !past.Observed(site).ShowChange() {
				return "there is no history of " + site.Label() + " yet"
			}
		}
		return ""
	}
	return Evidence[*history.Past]{past, Reading{ReadAt: snapshot.Time, Omits: omits}}
}
