package enginetest

import (
	"context"
	"errors"
	"strings"
	"sync"

	"consul-auditor/internal/notify"
	"consul-auditor/internal/spec"
)

// Nomad is a live Nomad that gives the answer which was set last. It is safe for concurrent use.
type Nomad struct {
	mu  sync.Mutex
	set *spec.Set
	err error
	// answering is closed when there is an answer again. It is nil unless Nomad hangs.
	answering chan struct{}
}

// Answer ends any failure or hang.
func (n *Nomad) Answer(set *spec.Set) { n.answer(set, nil) }

// Fail makes each read fail at once.
func (n *Nomad) Fail() { n.answer(nil, errors.New("connection refused")) }

func (n *Nomad) answer(set *spec.Set, err error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.set = set
	n.err = err
	if n.answering != nil {
		close(n.answering)
		n.answering = nil
	}
}

// Hang makes each read wait for the next answer.
func (n *Nomad) Hang() {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.answering = make(chan struct{})
}

// Load gives the answer.
func (n *Nomad) Load(ctx context.Context) (*spec.Set, error) {
	n.mu.Lock()
	answering := n.answering
	n.mu.Unlock()
	if answering != nil {
		select {
		case <-answering:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.set, n.err
}

// Receiver notes what it is told. It is safe for concurrent use.
type Receiver struct {
	mu    sync.Mutex
	down  bool
	lines []string
}

var reasonWords = [notify.Reasons]string{
	notify.Opened: "opened", notify.Worsened: "worsened", notify.Missed: "missed", notify.Resolved: "resolved", notify.Reminded: "reminded",
	notify.Withdrawn: "withdrawn",
}

// Notify takes a batch, unless the receiver is down.
func (r *Receiver) Notify(_ context.Context, batch *notify.Batch) (notify.Receipt, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.down {
		return notify.Receipt{}, errors.New("it is down")
	}
	for reason, findings := range batch.Findings {
		for _, f := range findings {
			r.lines = append(r.lines, strings.TrimSpace(reasonWords[reason]+" "+f.Rule+" "+f.Service+f.Node))
		}
	}
	return notify.Receipt{}, nil
}

// SetDown makes every delivery fail, or work again.
func (r *Receiver) SetDown(down bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.down = down
}

// Heard gives what it was told since the last call, each as "REASON RULE SUBJECT".
func (r *Receiver) Heard() []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	lines := r.lines
	r.lines = nil
	return lines
}
