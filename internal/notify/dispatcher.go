package notify

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"consul-auditor/internal/finding"
	"consul-auditor/internal/lifecycle"
	"consul-auditor/internal/wait"
)

// Dispatcher notifies the receivers of one audit. It is safe for concurrent use.
type Dispatcher struct {
	// store is nil where nothing is kept.
	store Store
	now   func() time.Time

	// mu is never held while a receiver is called.
	mu       sync.Mutex
	policy   Policy
	router   *router
	outboxes []*outbox
	report   *finding.Result
	// unroutedErr tells of the last step's findings that reach nobody.
	unroutedErr error
}

// outbox is one receiver with its log.
type outbox struct {
	Integration
	// log is nil until the first step. It is ahead of saved while the state file cannot be written.
	log   *notificationLog
	saved []byte
	// told is what has been sent and is not recorded yet.
	told []finding.Told
	// share holds the open findings that are this receiver's to hear of.
	share []assignment
	// renewedAt is when a receiver that mirrors last got all of its alerts from this process.
	renewedAt time.Time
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
	var outboxes []*outbox
	for _, integration := range config.Integrations {
		o := &outbox{wake: make(chan struct{}, 1)}
		if at := slices.IndexFunc(d.outboxes, func(o *outbox) bool { return o.Key == integration.Key }); at >= 0 {
			o = d.outboxes[at]
		}
		o.Integration = integration
		outboxes = append(outboxes, o)
	}
	d.outboxes = outboxes
	d.policy = config.Policy
	d.router = newRouter(config)
}

// Observe works out what each receiver is owed after a step, and saves that, so that it outlives a kill.
func (d *Dispatcher) Observe(ctx context.Context, u *lifecycle.Update, report *finding.Result, clockStep time.Duration) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.report = report
	if len(d.outboxes) == 0 {
		return
	}
	closed := map[string]ending{}
	for _, e := range u.Events {
		if e.Closes() {
			closed[e.Finding.ID] = ending{e.Finding.Status, e.Finding.Reason}
		}
	}
	shares := d.router.share(u.Open)
	d.unroutedErr = d.router.unrouted(u.Open)
	for _, o := range d.outboxes {
		if o.log == nil {
			d.load(ctx, o)
		}
		o.log.followClock(clockStep, report.Time)
		o.log.noteClosed(u.Open, func(id string) ending {
			if end, known := closed[id]; known {
				return end
			}
			return ending{status: d.lastStatus(ctx, o, id)} // It closed in a run without this receiver.
		}, report.Time)
		o.share = shares[o.Key]
		o.log.noteOpen(o.share)
		if o.Mirrors {
			o.log.mirror(o.Audit)
		}
		d.save(ctx, o)
		wait.Signal(o.wake)
	}
}

// ReplaceOwners changes the teams' names in the logs that are in memory, so that no message repeats one.
func (d *Dispatcher) ReplaceOwners(replace func(string) string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, o := range d.outboxes {
		if o.log == nil {
			continue
		}
		for _, a := range o.log.Alerts {
			a.Owner = replace(a.Owner)
			if a.Mirrored != nil {
				a.Mirrored.Owner = replace(a.Mirrored.Owner)
			}
		}
		maps.DeleteFunc(o.log.Withdrawn, func(_ string, w *withdrawal) bool { return replace(w.Owner) != w.Owner })
	}
}

// Unrouted gives an error if a finding is worth a message, and no receiver hears of it although there are routes.
func (d *Dispatcher) Unrouted(u *lifecycle.Update) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.router.unrouted(u.Open)
}

// load starts an empty log if the saved one cannot be read: an alert that is repeated is better than none.
func (d *Dispatcher) load(ctx context.Context, o *outbox) {
	o.log = &notificationLog{}
	var err error
	if d.store != nil {
		o.saved, err = d.store.NotificationLog(ctx, o.Key)
	}
	if err == nil && len(o.saved) > 0 {
		err = json.Unmarshal(o.saved, o.log)
	}
	if err != nil {
		o.loadErr = fmt.Errorf("%s: read what was announced: %w", o.Name, err)
	}
	if err != nil || o.log.Alerts == nil {
		o.log.Alerts = map[string]*alert{}
	}
}

func (d *Dispatcher) lastStatus(ctx context.Context, o *outbox, id string) finding.Status {
	if d.store == nil {
		return ""
	}
	status, err := d.store.LastStatus(ctx, id)
	if err != nil {
		o.loadErr = fmt.Errorf("%s: read what became of an alert: %w", o.Name, err)
	}
	return status
}

// save holds up no alert. What it cannot write stays in memory, so that a full disk repeats nothing.
func (d *Dispatcher) save(ctx context.Context, o *outbox) {
	text, err := json.Marshal(o.log)
	hasChanged := !bytes.Equal(text, o.saved) || len(o.told) > 0
	if err == nil && d.store != nil && hasChanged {
		// A message that went out must be recorded, even if time has run out.
		err = d.store.SaveNotificationLog(context.WithoutCancel(ctx), o.Key, text, o.told)
	}
	if err != nil {
		o.saveErr = fmt.Errorf("%s: record what was announced: %w", o.Name, err)
		return
	}
	o.saved = text
	o.told = nil
	o.saveErr = nil
}

// HoldEnds lists, in order, when the findings that are waiting will have lasted the hold.
// Each is sent if a step at that time still finds it.
func (d *Dispatcher) HoldEnds() []time.Time {
	d.mu.Lock()
	defer d.mu.Unlock()
	var ends []time.Time
	for _, o := range d.outboxes {
		if o.log != nil {
			ends = append(ends, o.log.holdEnds()...)
		}
	}
	slices.SortFunc(ends, time.Time.Compare)
	return ends
}

// Failure says which kinds of receiver are not being notified at present, if any, and why.
func (d *Dispatcher) Failure() ([]Kind, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	var kinds []Kind
	var errs []error
	for _, o := range d.outboxes {
		if o.sendErr != nil && !d.isStoodInFor(o) {
			kinds = append(kinds, o.Kind)
			errs = append(errs, o.sendErr)
		}
	}
	return kinds, errors.Join(errs...)
}

// isStoodInFor reports a member of a cluster of which another has taken its alerts. It needs d.mu.
func (d *Dispatcher) isStoodInFor(o *outbox) bool {
	return o.Mirrors && slices.ContainsFunc(d.outboxes, func(other *outbox) bool {
		return other != o && other.Mirrors && other.Kind == o.Kind && other.sendErr == nil
	})
}

// Notices names the members of a cluster that fail while another works.
func (d *Dispatcher) Notices() []string {
	d.mu.Lock()
	defer d.mu.Unlock()
	var notices []string
	for _, o := range d.outboxes {
		if o.sendErr != nil && d.isStoodInFor(o) {
			notices = append(notices, o.sendErr.Error()+"; another member of its cluster has the alerts")
		}
	}
	return notices
}

// eachOutbox serves the receivers side by side, so that one that hangs does not use up another's time.
func (d *Dispatcher) eachOutbox(serve func(*outbox) error) error {
	d.mu.Lock()
	outboxes := d.outboxes
	d.mu.Unlock()
	errs := make([]error, len(outboxes))
	var group sync.WaitGroup
	for at, o := range outboxes {
		group.Go(func() { errs[at] = serve(o) })
	}
	group.Wait()
	return errors.Join(errs...)
}
