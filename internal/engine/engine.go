// Package engine evaluates one audit, for scan and serve alike: it gathers evidence, runs the rules, reads again
// what is about to change, steps the lifecycle, records the result and hands it to the dispatcher.
package engine

import (
	"cmp"
	"context"
	"log/slog"
	"slices"
	"sync/atomic"
	"time"

	"consul-auditor/internal/audit"
	"consul-auditor/internal/catalog"
	"consul-auditor/internal/evidence"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/history"
	"consul-auditor/internal/lifecycle"
	"consul-auditor/internal/notify"
	"consul-auditor/internal/owner"
	"consul-auditor/internal/secret"
	"consul-auditor/internal/spec"
	"consul-auditor/internal/store"
	"consul-auditor/internal/workload"
)

// Catalog is a view of Consul. Refresh and Follow are never called at the same time.
type Catalog interface {
	// Refresh reads everything. The coverage says what failed.
	Refresh(context.Context) error
	// Follow keeps the view current until the context ends, and Changed fires when it has moved.
	Follow(context.Context)
	Changed() <-chan struct{}
	// Drain gives the view, and the changes since the last drain.
	Drain() (*catalog.Snapshot, []catalog.Change)
	// Confirm reads some things again, consistently.
	Confirm(context.Context, catalog.Recheck)
}

// SpecFiles are the spec paths of an audit.
type SpecFiles interface {
	// Fingerprint is cheap, and changes when Load could give something else.
	Fingerprint() uint64
	Load() *spec.Set
}

// Settings are what a reload can change.
type Settings struct {
	Audit   audit.Settings
	Waivers []finding.Waiver
	Owners  owner.Settings
	// SpecFiles is nil if there are none.
	SpecFiles SpecFiles
	Notify    notify.Config
	// Hold is how long a finding must last before anybody is told, unless its rule has a hold of its own.
	Hold time.Duration
	// RecheckFrom is the lowest severity at which a finding is read again before it opens or resolves.
	RecheckFrom finding.Severity
}

// Config is what an engine works with.
type Config struct {
	Settings
	Rules []*audit.Rule

	// Address names the Consul in reports.
	Address string
	Catalog Catalog
	// Token gives the one with which Consul is read. It may be nil.
	Token func() string
	// AllDatacenters is true if the catalog holds whichever datacenters Consul lists.
	AllDatacenters bool
	Sources        []Source
	// OpenStore may be nil, or give nil, if no state is kept.
	OpenStore func(context.Context) (*store.Store, error)
	// AlarmFile is there while the last word of a scan was an alarm that it could not record. It may be "".
	AlarmFile string
	// Retention bounds what is remembered without a store.
	Retention time.Duration

	// Secrets holds the masker for all that leaves the engine. It may be nil.
	Secrets *secret.Keeper

	// Now reads the wall clock. OnChange hears of each change, masked. These and Log may be nil.
	Now      func() time.Time
	OnChange func(*catalog.Change)
	Log      *slog.Logger
}

// Engine is one audit. It is used from one goroutine.
type Engine struct {
	config     Config
	auditor    audit.Auditor
	dispatcher *notify.Dispatcher
	clock      clock
	// oneShot is true in a scan, which the next run follows with nothing but the state file.
	oneShot bool

	// feeds holds the sources that are in use. The spec files, which may be nil, and the schedulers are among them.
	feeds      map[evidence.Kind]feed
	specs      *poller[spec.Set]
	schedulers []*poller[workload.View]
	// sourceMoved fires when a poller has something new.
	sourceMoved chan struct{}
	// stopPolling ends the reads that are still under way.
	stopPolling context.CancelFunc
	polling     context.Context
	declared    declaredFiles
	// expected holds what the files and the schedulers expected at the last step.
	expected []*spec.Set
	// masker is that of the keeper, as of the last step.
	masker *secret.Masker

	snapshot *catalog.Snapshot
	// readBegan is when the last full read of the catalog started.
	readBegan time.Time
	recorder  history.Recorder
	// changesSeen leaves out gaps.
	changesSeen atomic.Int64

	state  lifecycle.State
	recent lifecycle.Recent
	owners owner.Directory
	// silences are those that held when the state file was last asked.
	silences []finding.Silence
	// rechecked holds when each transition that has not happened yet was read again, and verified when each service was.
	rechecked map[transition]time.Time
	verified  map[catalog.ServiceKey]time.Time
	// nextWaitEnd and awaitUntil are those of the last step.
	nextWaitEnd, awaitUntil time.Time
	// unconfirmed is true if a step has left a transition to the next.
	unconfirmed bool
	storage     storage
}

// New prepares an engine. It reads nothing. The caller must call Close.
func New(config Config) *Engine {
	config.Log = cmp.Or(config.Log, slog.New(slog.DiscardHandler))
	config.Secrets = cmp.Or(config.Secrets, secret.NewKeeper())
	e := &Engine{config: config, clock: newClock(config.Now), sourceMoved: make(chan struct{}, 1)}
	e.polling, e.stopPolling = context.WithCancel(context.Background())
	e.verified = map[catalog.ServiceKey]time.Time{}
	e.rechecked = map[transition]time.Time{}
	e.dispatcher = notify.NewDispatcher(config.Notify, nil, e.clock.now)
	e.feeds = map[evidence.Kind]feed{}
	e.Configure(config.Settings)
	return e
}

// leastMemory is how far back changes are kept in memory, for reports, if no rule needs more.
const leastMemory = 4 * time.Hour

// Configure takes new settings. It must be followed by Read, and not be called while Deliver runs.
func (e *Engine) Configure(settings Settings) {
	e.config.Settings = settings
	e.auditor = audit.Auditor{Rules: e.config.Rules, Settings: settings.Audit}
	e.dispatcher.Configure(settings.Notify)
	e.owners.Configure(settings.Owners)
	e.openFeeds()
	e.recorder.Span = leastMemory
	for _, rule := range e.config.Rules {
		if slices.Contains(rule.Needs, evidence.Kind(evidence.History)) {
			e.recorder.Span = max(e.recorder.Span, 2*settings.Audit.LongestWindow(rule))
		}
	}
}

// Deliver notifies the receivers after each step, until ctx ends. It may run beside the other methods.
func (e *Engine) Deliver(ctx context.Context, failed func(notify.Kind, error)) {
	e.dispatcher.Run(ctx, failed)
}

// MarkReported notes that a report has gone out, so that what is open now is no longer new.
func (e *Engine) MarkReported() { e.recent.Mark() }

// Close releases the state file.
func (e *Engine) Close() {
	e.stopPolling()
	if e.storage.store != nil {
		_ = e.storage.store.Close() // Everything was committed or reported before.
	}
}
