package notify

import (
	"context"
	"sync"
	"time"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/finding"
)

// Ledgers keeps what each destination has been told. A destination that was never saved has a nil ledger.
type Ledgers interface {
	Announced(ctx context.Context, destination string) ([]byte, error)
	SaveAnnounced(ctx context.Context, destination string, ledger []byte) error
}

// Memory is Ledgers for a process that keeps no state. The zero value is ready.
type Memory struct{ ledgers sync.Map }

// Announced gives the ledger that was last saved.
func (m *Memory) Announced(_ context.Context, destination string) ([]byte, error) {
	saved, _ := m.ledgers.Load(destination)
	ledger, _ := saved.([]byte)
	return ledger, nil
}

// SaveAnnounced replaces the ledger.
func (m *Memory) SaveAnnounced(_ context.Context, destination string, ledger []byte) error {
	m.ledgers.Store(destination, ledger)
	return nil
}

// ledger is what one destination knows, and what it is owed. It is kept as JSON.
type ledger struct {
	Alerts map[string]*alert `json:"alerts"`
	// Sites holds the best view that there has been of each site, by DATACENTER/PARTITION.
	Sites map[string]catalog.Visibility `json:"zones"`
	// Quiet is the latest start of a finding that was not worth announcing. If one that is no younger becomes
	// so, its hold starts then and not when it was first seen.
	Quiet time.Time `json:"quiet,omitzero"`
	// NotBefore is the end of a Retry-After that the last run could not wait for, and RefusedAt its start.
	NotBefore time.Time `json:"not_before,omitzero"`
	RefusedAt time.Time `json:"refused_at,omitzero"`
}

// alert is a finding that has been announced, or is waiting to be.
type alert struct {
	Rule     string           `json:"rule"`
	Severity finding.Severity `json:"severity"`
	catalog.Scope
	Kind    string `json:"kind,omitempty"`
	Service string `json:"service,omitempty"`
	Node    string `json:"node,omitempty"`
	Field   string `json:"field,omitempty"`

	// Told is the highest severity that was announced, ToldAt when it was last mentioned, and Thread where.
	Told   finding.Severity `json:"told,omitempty"`
	ToldAt time.Time        `json:"told_at,omitzero"`
	Thread string           `json:"thread,omitempty"`
	// Since is set while the finding is worse than Told. Due says that this has lasted the hold.
	Since time.Time `json:"since,omitzero"`
	Due   bool      `json:"due,omitempty"`
	// Gone says that the finding was checked and found right.
	Gone bool `json:"gone,omitempty"`

	id string
	// live is the finding, if the present result has it and it is worth announcing.
	live *finding.Finding
}

func (a *alert) finding() finding.Finding {
	if a.live != nil {
		return *a.live
	}
	return finding.Finding{
		ID: a.id, Rule: a.Rule, Severity: a.Severity, Scope: a.Scope, Kind: a.Kind, Service: a.Service, Node: a.Node, Field: a.Field,
	}
}
