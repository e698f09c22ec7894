package pipeline

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"time"

	"consul-auditor/internal/audit"
	"consul-auditor/internal/catalog"
	"consul-auditor/internal/config"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/secret"
	"consul-auditor/internal/store"
)

const (
	// maxRemembered bounds the changes that are held in memory. In a storm, counts are then over a shorter time.
	maxRemembered = 20_000
)

// memory is what an audit knows of the past: what the store recalls, and what this process has seen since.
type memory struct {
	finding.Memory
	settings config.State
	address  string
	audit    string
	// span is how long changes matter to the rules.
	span time.Duration

	opened, dryRun bool
	// store is nil without state, and if the file could not be opened. fault then says why.
	store *store.Store
	fault error
	key   []byte

	// based lists the sites that have been compared with the stored catalog.
	based    []catalog.Scope
	snapshot *catalog.Snapshot
	unsaved  []catalog.Change
	// following is true once the catalog is watched. Until then, a look has no length.
	following bool
	look      finding.Look
	// seen counts changes, gaps aside.
	seen int
	// clockReadAt keeps its monotonic reading, which shows when the wall clock steps.
	clockReadAt time.Time
}

func newMemory(o Options, address string) *memory {
	m := &memory{address: address, key: secret.NewKey(), dryRun: o.DryRun != nil}
	m.Jobs, m.CriticalSince = map[string]bool{}, map[catalog.InstanceKey]time.Time{}
	m.configure(&o.Config)
	m.settings, m.audit = o.Config.State, auditID(&o.Config)
	return m
}

func (m *memory) configure(c *config.Config) {
	m.span = 0
	for _, rule := range audit.Rules() {
		if rule.Basis == audit.OnChanges {
			m.span = max(m.span, 2*cmp.Or(c.Audit.Rules[rule.ID].Window, rule.Window))
		}
	}
}

// auditID names an audit by its config path, spec paths and scope, so that other audits leave its findings alone.
func auditID(c *config.Config) string {
	absolute := func(path string) string {
		if full, err := filepath.Abs(path); err == nil && path != "" && path != "-" {
			return full
		}
		return path
	}
	var specs []string
	for _, s := range c.Specs {
		specs = append(specs, absolute(s.Path))
	}
	sorted := func(names []string) []string { return slices.Compact(slices.Sorted(slices.Values(names))) }
	sum := sha256.Sum256(fmt.Appendf(nil, "%q %q %t %q %q %q",
		absolute(c.Path), sorted(specs), c.Nomad, sorted(c.Datacenters), sorted(c.Partitions), sorted(c.Namespaces)))
	return hex.EncodeToString(sum[:8])
}

func statePath(settings config.State, address string) (string, error) {
	if settings.File != "" {
		return settings.File, nil
	}
	return store.DefaultPath(address)
}

// open does its work once.
func (m *memory) open(ctx context.Context) {
	if m.opened || m.settings.Disabled {
		return
	}
	m.opened = true
	path, err := statePath(m.settings, m.address)
	m.settings.File = path
	switch {
	case err != nil:
	case m.dryRun:
		// It makes no file, and takes no lock that would keep a real run from announcing.
		if m.store, err = store.OpenReader(path); errors.Is(err, fs.ErrNotExist) {
			return
		}
	default:
		m.store, err = store.Open(path, store.Options{Retention: m.settings.Retention, MaxBytes: int64(m.settings.MaxSizeMB) << 20})
	}
	if err != nil {
		m.fault = err
		return
	}
	m.key = m.store.Key()
	recalled, err := m.store.Recall(ctx, m.audit, now().Add(-m.span))
	if err != nil {
		m.abandon(err)
		return
	}
	m.Memory = recalled
	m.forgetFuture(now())
}

// abandon goes on without the store, so that nothing is recorded on top of a past that could not be read.
func (m *memory) abandon(cause error) {
	m.close()
	m.store, m.fault = nil, cause
}

func (m *memory) close() {
	if m.store != nil {
		_ = m.store.Close() // Everything was committed or reported before.
	}
}

func (m *memory) held() bool { return m.store != nil && !m.dryRun && m.store.Held() }

// unbased lists the sites that are read for the first time in this process, if there is a store to compare them with.
func (m *memory) unbased(snapshot *catalog.Snapshot) (sites []catalog.Scope) {
	for _, z := range snapshot.Coverage.Sites {
		scope := z.Scope()
		if m.store != nil && z.Visibility != catalog.Unread && !slices.Contains(m.based, scope) {
			sites = append(sites, scope)
		}
	}
	return sites
}

// since gives how the sites differ from the stored catalog.
func (m *memory) since(ctx context.Context, snapshot *catalog.Snapshot, masker *secret.Masker, sites []catalog.Scope) store.Delta {
	if m.store == nil {
		return store.Delta{}
	}
	delta, err := m.store.Since(context.WithoutCancel(ctx), snapshot, masker)
	if err != nil {
		m.abandon(err)
		return store.Delta{}
	}
	delta.Changes = slices.DeleteFunc(delta.Changes, func(c catalog.Change) bool { return !slices.Contains(sites, c.Site()) })
	delta.Sites = slices.DeleteFunc(delta.Sites, func(z catalog.Site) bool {
		return !slices.Contains(sites, z.Scope())
	})
	return delta
}

func outside(sites []catalog.Scope, changes []catalog.Change) []catalog.Change {
	return slices.DeleteFunc(changes, func(c catalog.Change) bool { return slices.Contains(sites, c.Site()) })
}

// add takes the latest snapshot and the masked changes that led to it.
func (m *memory) add(snapshot *catalog.Snapshot, changes []catalog.Change) {
	m.watchClock(time.Now())
	m.record(changes)
	m.noteOutage(snapshot)
	m.trackHealth(snapshot)
	m.snapshot = snapshot
	m.extendLook(snapshot)
}

func (m *memory) record(changes []catalog.Change) {
	for at := range changes {
		c := &changes[at]
		if c.Time, c.Since = c.Time.UTC(), c.Since.UTC(); c.Type != catalog.Gap {
			m.seen++
		}
	}
	if m.store != nil {
		m.unsaved = newest(append(m.unsaved, changes...), 10*maxRemembered)
	}
	// Results that are still being shown share the list, so what is in it is never edited.
	m.Changes = newest(append(m.Changes, changes...), maxRemembered)
	for len(m.Changes) > 0 && now().Sub(m.Changes[0].Time) > m.span {
		m.Changes = m.Changes[1:]
	}
}

// newest drops the oldest tenth of a list that is too long, and leaves a gap in their place.
func newest(changes []catalog.Change, most int) []catalog.Change {
	if len(changes) <= most {
		return changes
	}
	cut := len(changes) - most*9/10
	gap := catalog.NewGap(catalog.Scope{}, changes[0].Time, changes[cut-1].Time, "there were too many changes to keep")
	return append([]catalog.Change{gap}, changes[cut:]...)
}

func (m *memory) extendLook(snapshot *catalog.Snapshot) {
	at := snapshot.Time.UTC()
	switch {
	case !readable(snapshot):
		m.look = finding.Look{}
	case m.look.From.IsZero():
		m.look = finding.Look{From: at, To: at}
		// The last look before the span stays, to tell "too far apart" from "first".
		for len(m.Looks) > 1 && at.Sub(m.Looks[1].To) > m.span {
			m.Looks = m.Looks[1:]
		}
		m.Looks = append(m.Looks, m.look)
	case m.following && at.After(m.look.To):
		m.look.To = at
		m.Looks[len(m.Looks)-1] = m.look
	}
}

// trackHealth keeps CriticalSince for a process that outlives what it recalled.
func (m *memory) trackHealth(snapshot *catalog.Snapshot) {
	if !m.following {
		return
	}
	since := map[catalog.InstanceKey]time.Time{}
	for _, instances := range snapshot.Services {
		for _, i := range instances {
			if snapshot.Health(i) == catalog.Critical {
				since[i.Key()] = cmp.Or(m.CriticalSince[i.Key()], snapshot.Time)
			}
		}
	}
	m.CriticalSince = since
}

// commit makes the result part of the past. The result may be nil, to save only what was seen.
func (p *pipeline) commit(ctx context.Context, r *finding.Result, open map[string]finding.Finding) error {
	m := p.memory
	run := store.Run{
		Audit: m.audit, Snapshot: m.snapshot, Changes: m.unsaved, Look: m.look, Result: r,
		Masker: p.masker, Secrets: p.specs.Secrets, SecretFields: p.specs.SecretFields,
	}
	if r != nil {
		m.Open, run.Jobs = open, r.RunningJobs
		for _, job := range r.RunningJobs {
			m.Jobs[job] = true
		}
	}
	if m.store == nil || m.dryRun {
		m.unsaved = nil
		return m.fault
	}
	if err := m.store.Commit(ctx, run); err != nil {
		return err
	}
	m.unsaved = nil
	return nil
}
