package enginetest

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"consul-auditor/internal/finding"
	"consul-auditor/internal/notify"
	"consul-auditor/internal/store"
	"consul-auditor/internal/testkit/testenv"
)

// Mirror holds alerts as Alertmanager does: one for each set of labels, until it is ended. It is safe for concurrent use.
type Mirror struct {
	mu     sync.Mutex
	down   bool
	firing map[string]bool
	ended  []string
}

// Notify takes a batch, unless the mirror is down.
func (m *Mirror) Notify(_ context.Context, batch *notify.Batch) (notify.Receipt, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.down {
		return notify.Receipt{}, errors.New("it is down")
	}
	if m.firing == nil {
		m.firing = map[string]bool{}
	}
	for reason := range notify.Reasons {
		for _, f := range batch.Findings[reason] {
			labels := strings.TrimSpace(f.Severity.String() + " " + f.Rule + " " + f.Service + f.Node + " " + f.Owner)
			if reason == notify.Missed || reason == notify.Resolved || reason == notify.Withdrawn {
				delete(m.firing, labels)
				m.ended = append(m.ended, labels)
			} else {
				m.firing[labels] = true
			}
		}
	}
	return notify.Receipt{}, nil
}

// SetDown makes every delivery fail, or work again. It keeps its alerts, as one that is only cut off does.
func (m *Mirror) SetDown(down bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.down = down
}

// Firing lists its alerts in order, each as "SEVERITY RULE SUBJECT OWNER".
func (m *Mirror) Firing() []string {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Sorted(maps.Keys(m.firing))
}

// Ended lists the ends that it was sent.
func (m *Mirror) Ended() []string {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Clone(m.ended)
}

// Forget loses all alerts, as a restart does.
func (m *Mirror) Forget() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.firing, m.ended = nil, nil
}

// Silence silences a service from another process.
func (a *Audit) Silence(service string, length time.Duration) {
	a.SilenceWhat(finding.Selector{Service: service}, length)
}

// SilenceWhat is Silence for any findings.
func (a *Audit) SilenceWhat(selector finding.Selector, length time.Duration) {
	s := a.openBeside()
	defer s.Close()
	now := time.Now()
	silence := finding.Silence{Selector: selector, Reason: "known", Since: now, Until: now.Add(length)}
	testenv.Must(a.t, s.AddSilence(context.Background(), &silence))
}

// EndSilence undoes Silence.
func (a *Audit) EndSilence(service string) {
	s := a.openBeside()
	defer s.Close()
	silences, err := s.Silences(context.Background(), time.Now())
	testenv.Must(a.t, err)
	for _, silence := range silences {
		if silence.Selector.Service == service {
			_, err := s.EndSilences(context.Background(), silence.ID, time.Now(), finding.Note{})
			testenv.Must(a.t, err)
		}
	}
}

func (a *Audit) openBeside() *store.Store {
	s, err := store.Open(context.Background(), a.StateFile, store.Options{AuditKeys: []string{"beside " + a.Name}})
	testenv.Must(a.t, err)
	return s
}
