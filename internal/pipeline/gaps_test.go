package pipeline

import (
	"testing"
	"time"

	"consul-auditor/internal/audit"
	"consul-auditor/internal/catalog"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/store"
	"consul-auditor/internal/testkit/catalogtest"
)

// watched is a memory that has followed some instances for ten minutes, until a time.
func watched(until time.Time, instances ...*catalog.Instance) *memory {
	m := newMemory(Options{}, "")
	m.following, m.snapshot = true, catalogtest.New(instances...)
	for _, m.snapshot.Time = range []time.Time{until.Add(-10 * time.Minute), until} {
		m.add(m.snapshot, nil)
	}
	return m
}

func (m *memory) auditAt(at time.Time) *finding.Result {
	m.snapshot.Time = at
	m.add(m.snapshot, nil)
	r := audit.Run(audit.Input{Snapshot: m.snapshot, Memory: m.Memory, Now: at})
	m.Open = store.Advance(r, m.Open, at)
	return r
}

func TestAClockStepNeitherResolvesNorAccuses(t *testing.T) {
	for _, step := range []time.Duration{5 * time.Hour, -5 * time.Hour} {
		before := now().Add(-min(step, 0))
		failing := &catalog.Instance{Service: "db", ID: "db-1", Checks: []catalog.Check{{ID: "tcp", Status: catalog.Critical}}}
		m := watched(before, failing, &catalog.Instance{Service: "db", ID: "db-2"})
		for n := range 3 {
			at := before.Add(time.Duration(n-3) * time.Second)
			m.record([]catalog.Change{{Time: at, Type: catalog.Recreated, Scope: catalogtest.Scope, Service: "web", Node: "n1", ID: "web"}})
		}
		if r := m.auditAt(before); len(r.Findings) != 1 || r.Findings[0].Rule != "flapping" {
			t.Fatalf("findings are %+v", r.Findings)
		}

		after := before.Add(step)
		m.clockStepped(after, step)
		m.auditAt(after)
		r := m.auditAt(after.Add(time.Second))
		if len(r.Resolved)+len(r.Findings) > 0 || len(m.Open) != 1 || m.Changes[len(m.Changes)-1].Type != catalog.Gap {
			t.Errorf("after a step of %s: found %+v, resolved %+v, changes %+v", step, r.Findings, r.Resolved, m.Changes)
		}
		if r := m.auditAt(after.Add(61 * time.Minute)); len(r.Resolved) != 1 || len(r.Findings) > 0 {
			t.Errorf("a quiet hour after a step of %s: found %+v, resolved %+v", step, r.Findings, r.Resolved)
		}
	}
}

func TestAChangeDatedInTheFutureExcusesNothing(t *testing.T) {
	active := func(id string) *catalog.Instance {
		return &catalog.Instance{Service: "vault", ID: id, Tags: []string{"active"}}
	}
	future := now().Add(5 * time.Hour)
	m := watched(future, active("vault:a:8200"), active("vault:b:8200"))
	m.record([]catalog.Change{{Time: future, Type: catalog.Changed, Scope: catalogtest.Scope, Service: "vault", Node: "n1", ID: "vault:a:8200"}})
	m.clockStepped(now(), -5*time.Hour)
	if r := m.auditAt(now()); len(r.Findings) != 1 || r.Findings[0].Rule != "role-count" {
		t.Errorf("findings are %+v", r.Findings)
	}
}
