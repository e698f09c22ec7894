package notify

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"consul-auditor/internal/finding"
	"consul-auditor/internal/lifecycle"
	"consul-auditor/internal/wait"
)

// Config says who is notified, and of what.
type Config struct {
	Integrations []Integration
	Policy
}

// Dispatcher notifies the receivers of one audit. It is safe for concurrent use.
type Dispatcher struct {
	// store is nil where nothing is kept.
	store Store
	now   func() time.Time

	// mu is never held while a receiver is called.
	mu     sync.Mutex
	policy Policy
	routes []*route
	report *finding.Result
}

// route is one receiver with its log.
type route struct {
	Integration
	// log is nil until the first step. It is ahead of saved while the state file cannot be written.
	log   *notificationLog
	saved []byte
	// wake tells Run that something may be owed.
	wake                      chan struct{}
	loadErr, saveErr, sendErr error
}

// NewDispatcher sends nothing yet. The store may be nil.
func NewDispatcher(config Config, store Store, now func() time.Time) *Dispatcher {
	d := &Dispatcher{store: store, now: now}
	d.Configure(config)
	return d
}

// Configure takes new settings. A receiver that stays keeps its log. Run must not be running.
func (d *Dispatcher) Configure(config Config) {
	d.mu.Lock()
	defer d.mu.Unlock()
	var routes []*route
	for _, integration := range config.Integrations {
		r := &route{wake: make(chan struct{}, 1)}
		if at := slices.IndexFunc(d.routes, func(r *route) bool { return r.Key == integration.Key }); at >= 0 {
			r = d.routes[at]
		}
		r.Integration = integration
		routes = append(routes, r)
	}
	d.routes = routes
	d.policy = config.Policy
}

// Observe works out what each receiver is owed after a step, and saves that, so that it outlives a kill.
func (d *Dispatcher) Observe(ctx context.Context, u *lifecycle.Update, report *finding.Result, clockStep time.Duration) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.report = report
	for _, r := range d.routes {
		if r.log == nil {
			d.load(ctx, r)
		}
		r.log.followClock(clockStep, report.Time)
		r.log.observe(u, d.policy, func(id string) finding.Status { return d.lastStatus(ctx, r, id) })
		d.save(ctx, r)
		wait.Signal(r.wake)
	}
}

// load starts an empty log if the saved one cannot be read: an alert that is repeated is better than none.
func (d *Dispatcher) load(ctx context.Context, r *route) {
	r.log = &notificationLog{}
	var err error
	if d.store != nil {
		r.saved, err = d.store.NotificationLog(ctx, r.Key)
	}
	if err == nil && len(r.saved) > 0 {
		err = json.Unmarshal(r.saved, r.log)
	}
	if err != nil {
		r.loadErr = fmt.Errorf("%s: read what was announced: %w", r.Name, err)
	}
	if err != nil || r.log.Alerts == nil {
		r.log.Alerts = map[string]*alert{}
	}
}

func (d *Dispatcher) lastStatus(ctx context.Context, r *route, id string) finding.Status {
	if d.store == nil {
		return ""
	}
	status, err := d.store.LastStatus(ctx, id)
	if err != nil {
		r.loadErr = fmt.Errorf("%s: read what became of an alert: %w", r.Name, err)
	}
	return status
}

// save holds up no alert. What it cannot write stays in memory, so that a full disk repeats nothing.
func (d *Dispatcher) save(ctx context.Context, r *route) {
	text, err := json.Marshal(r.log)
	if err == nil && d.store != nil && !bytes.Equal(text, r.saved) {
		// A message that went out must be recorded, even if time has run out.
		err = d.store.SaveNotificationLog(context.WithoutCancel(ctx), r.Key, text)
	}
	if err != nil {
		r.saveErr = fmt.Errorf("%s: record what was announced: %w", r.Name, err)
		return
	}
	r.saved = text
	r.saveErr = nil
}

// HoldEnds lists, in order, when the findings that are waiting will have lasted the hold.
// Each is sent if a step at that time still finds it.
func (d *Dispatcher) HoldEnds() []time.Time {
	d.mu.Lock()
	defer d.mu.Unlock()
	var ends []time.Time
	for _, r := range d.routes {
		if r.log != nil {
			ends = append(ends, r.log.holdEnds(d.policy.Hold)...)
		}
	}
	slices.SortFunc(ends, time.Time.Compare)
	return ends
}

// Failure says why receivers are not being notified at present, if any is not.
func (d *Dispatcher) Failure() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	var errs []error
	for _, r := range d.routes {
		errs = append(errs, r.sendErr)
	}
	return errors.Join(errs...)
}

// eachRoute serves the receivers side by side, so that one that hangs does not use up another's time.
func (d *Dispatcher) eachRoute(serve func(*route) error) error {
	d.mu.Lock()
	routes := d.routes
	d.mu.Unlock()
	errs := make([]error, len(routes))
	var group sync.WaitGroup
	for at, r := range routes {
		group.Go(func() { errs[at] = serve(r) })
	}
	group.Wait()
	return errors.Join(errs...)
}
