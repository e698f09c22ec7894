// Package owner tells which team a finding belongs to. It is pure.
package owner

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/secret"
	"consul-auditor/internal/spec"
)

// Settings say where owners come from.
type Settings struct {
	// Rules are tried in order, and beat Keys.
	Rules []Rule
	// Keys are of a service's meta, or of a tag KEY=value. The first that a service has counts.
	Keys []string
}

// Rule gives the findings that it selects an owner.
type Rule struct {
	Selector finding.Selector
	Owner    string
}

// Record is the owner that a service's instances last named. The zero value stands for none.
type Record struct {
	Owner string
	// GoneAt is when the service was first found absent, or zero while it is there.
	GoneAt time.Time
}

// Records are by service.
type Records map[catalog.ServiceKey]Record

// Evidence is what a directory learns from.
type Evidence struct {
	Snapshot *catalog.Snapshot
	// Specs are those of the files and of the live schedulers.
	Specs  []*spec.Set
	Masker *secret.Masker
	// A service that went before ExpireBefore is forgotten, unless a finding about it is in Open.
	Open              map[string]*finding.Finding
	Now, ExpireBefore time.Time
}

// Directory knows the owners of the services that are there, that have gone, and that only a spec names.
// Configure must be called first. It is not safe for concurrent use.
type Directory struct {
	// Unsaved holds the records that have changed. The caller clears it.
	Unsaved Records

	settings Settings
	matchers []func(*finding.Finding) bool
	// registered holds what instances have named, and declared what specs name.
	registered, declared index
	// learnt is the last evidence, so that only what has changed is looked at.
	learnt Evidence
	// frozen is the last copy, until something changes.
	frozen *Directory
}

// Configure takes new settings.
func (d *Directory) Configure(settings Settings) {
	d.settings = settings
	d.frozen = nil
	d.learnt = Evidence{}
	if d.registered == nil {
		d.registered = index{}
	}
	d.matchers = nil
	for _, rule := range settings.Rules {
		d.matchers = append(d.matchers, rule.Selector.Matcher())
	}
}

// Recall takes the records of earlier runs.
func (d *Directory) Recall(records Records) {
	for key, record := range records {
		d.set(key, record)
	}
	d.Unsaved = nil
}

// Learn brings the directory up to date.
func (d *Directory) Learn(e Evidence) {
	last := d.learnt
	if e.Masker != last.Masker {
		last = Evidence{}
	}
	for key, instances := range e.Snapshot.Services {
		if last.Snapshot == nil || !catalog.SameList(instances, last.Snapshot.Services[key]) {
			d.set(key, Record{Owner: d.namedByMost(instances, e.Masker)})
		}
	}
	d.noteGone(e)
	if !slices.Equal(e.Specs, last.Specs) || last.Masker == nil {
		d.learnSpecs(e)
		d.frozen = nil
	}
	d.learnt = Evidence{Snapshot: e.Snapshot, Specs: e.Specs, Masker: e.Masker}
	if last.Masker == nil {
		d.forgetHidden()
	}
}

func (d *Directory) set(key catalog.ServiceKey, record Record) {
	if d.registered.get(key) == record {
		return
	}
	if d.Unsaved == nil {
		d.Unsaved = Records{}
	}
	d.Unsaved[key] = record
	d.frozen = nil
	d.registered.put(key, record)
}

func (d *Directory) noteGone(e Evidence) {
	if !e.Snapshot.Coverage.ReadAny() {
		return
	}
	expired := map[string][]catalog.Scope{}
	for name, scopes := range d.registered {
		for _, record := range scopes {
			key := catalog.ServiceKey{Scope: record.Scope, Name: name}
			switch {
			case e.Snapshot.Services[key] != nil:
			case record.GoneAt.IsZero():
				d.set(key, Record{Owner: record.Owner, GoneAt: e.Now})
			case record.GoneAt.Before(e.ExpireBefore):
				expired[name] = append(expired[name], record.Scope)
			}
		}
	}
	if len(expired) == 0 {
		return
	}
	for _, f := range e.Open {
		delete(expired, f.Service)
	}
	for name, scopes := range expired {
		for _, scope := range scopes {
			d.set(catalog.ServiceKey{Scope: scope, Name: name}, Record{})
		}
	}
}

// Of gives a finding's owner, or "". A config entry belongs with the service of its name, and a sidecar with its service.
func (d *Directory) Of(f *finding.Finding) string {
	for at, matches := range d.matchers {
		if matches(f) {
			return d.settings.Rules[at].Owner
		}
	}
	if service, isSidecar := strings.CutSuffix(f.Service, catalog.SidecarSuffix); isSidecar {
		parent := *f
		parent.Service = service
		if name := d.Of(&parent); name != "" {
			return name
		}
	}
	return cmp.Or(d.registered.ownerOf(f.ServiceKey()), d.declared.ownerOf(f.ServiceKey()))
}

// OwnersOf gives a finding's owner and, for a difference from a spec, the team that the spec names if that is another.
// Whoever overwrote a service may have overwritten its team too.
func (d *Directory) OwnersOf(f *finding.Finding) (owner string, others []string) {
	owner = d.Of(f)
	declared := d.declared.ownerOf(f.ServiceKey())
	isAssigned := slices.ContainsFunc(d.matchers, func(matches func(*finding.Finding) bool) bool { return matches(f) })
	if declared == "" || declared == owner || isAssigned {
		return owner, nil
	}
	return owner, []string{declared}
}

// Names lists the teams that a rule, an instance or a spec names. One may be there several times.
func (d *Directory) Names() (names []string) {
	for _, rule := range d.settings.Rules {
		names = append(names, rule.Owner)
	}
	for _, x := range []index{d.registered, d.declared} {
		for _, scopes := range x {
			for _, s := range scopes {
				names = append(names, s.Owner)
			}
		}
	}
	return names
}
