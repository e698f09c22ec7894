package enginetest

import (
	"context"
	"errors"
	"strings"
	"sync"

	"consul-auditor/internal/notify"
	"consul-auditor/internal/workload"
)

// Scheduler is a live Nomad or Kubernetes that gives the answer which was set last. It is safe for concurrent use.
type Scheduler struct {
	mu   sync.Mutex
	view *workload.View
	err  error
	// answering is closed when there is an answer again. It is nil unless it hangs.
	answering chan struct{}
}

// Answer ends any failure or hang.
func (s *Scheduler) Answer(view *workload.View) { s.answer(view, nil) }

// Fail makes each read fail at once.
func (s *Scheduler) Fail() { s.answer(nil, errors.New("connection refused")) }

func (s *Scheduler) answer(view *workload.View, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.view = view
	s.err = err
	if s.answering != nil {
		close(s.answering)
		s.answering = nil
	}
}

// Hang makes each read wait for the next answer.
func (s *Scheduler) Hang() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.answering = make(chan struct{})
}

// Load gives the answer.
func (s *Scheduler) Load(ctx context.Context) (*workload.View, error) {
	s.mu.Lock()
	answering := s.answering
	s.mu.Unlock()
	if answering != nil {
		select {
		case <-answering:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.view, s.err
}

// Receiver notes what it is told. It is safe for concurrent use.
type Receiver struct {
	mu    sync.Mutex
	down  bool
	lines []string
}

var reasonWords = [notify.Reasons]string{
	notify.Opened: "opened", notify.Worsened: "worsened", notify.Missed: "missed", notify.Resolved: "resolved", notify.Reminded: "reminded",
	notify.Dropped: "dropped", notify.Withdrawn: "withdrawn",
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
