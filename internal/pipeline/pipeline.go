// Package pipeline runs audits from start to end, once for scan and without end for serve.
package pipeline

import (
	"context"
	"io"
	"log/slog"
	"sync"
	"time"

	"consul-auditor/internal/audit"
	"consul-auditor/internal/catalog"
	"consul-auditor/internal/config"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/nomad"
	"consul-auditor/internal/scan"
	"consul-auditor/internal/secret"
	"consul-auditor/internal/spec"
	"consul-auditor/internal/store"
)

const (
	// confirmRounds bounds the re-reading: what one re-read shows may accuse something else.
	confirmRounds = 3
	// nomadLag is waited out before re-reading: Consul and Nomad's servers hear of a start or stop at different moments.
	nomadLag = time.Second
)

// Options are what a command gives a run, besides the settings.
type Options struct {
	Config config.Config
	// Stdin gives the text of standard input, however often it is called.
	Stdin   func() ([]byte, error)
	Log     *slog.Logger
	Version string
	// Verbose makes reports fold nothing.
	Verbose bool
	// Progress shows what is going on. It may be nil, and is called often and from several goroutines.
	Progress func(status string)
	// DryRun gets Slack's payloads in Slack's place, and nothing is recorded. It may be nil.
	DryRun io.Writer

	onRequest func(status int)
	onChange  func(*catalog.Change)
}

// pipeline is one audit: a config, its specs and a scope. It is used from one goroutine.
type pipeline struct {
	Options
	client  *scan.Client
	view    *scan.View
	sampler *scan.Sampler
	nomad   *nomad.Live
	auditor audit.Auditor
	memory  *memory

	// files is what the spec paths hold, and specs is that with what live Nomad last said.
	files, specs *spec.Set
	nomadReadAt  time.Time
	masker       *secret.Masker
	// confirmed holds the findings, and the doubted services, that have been read again since they came up.
	confirmed map[accusation]bool
}

func newPipeline(o Options) (*pipeline, error) {
	client, err := o.client()
	if err != nil {
		return nil, err
	}
	p := &pipeline{Options: o, client: client, view: client.NewView(o.scope()), memory: newMemory(o, client.Address())}
	if o.Config.Nomad {
		p.nomad, err = nomad.NewLive()
	}
	return p, err
}

func (o Options) progress(status string) {
	if o.Progress != nil {
		o.Progress(status)
	}
}

// read loads the specs and reads the whole catalog, side by side.
func (p *pipeline) read(ctx context.Context, loadFiles func() *spec.Set) {
	var work sync.WaitGroup
	work.Go(func() { p.files = loadFiles() })
	work.Go(func() { p.memory.open(ctx) })
	_ = p.view.Refresh(ctx) // The coverage says what failed.
	work.Wait()
	p.confirmed = nil
	p.readNomad(ctx)
	if len(p.specs.Secrets)+len(p.specs.SecretFields) > 0 {
		// The specs under which these were recorded may have marked less as secret.
		p.memory.Changes = p.masker.Changes(p.memory.Changes)
	}
}

// reread is read with the specs that are already loaded.
func (p *pipeline) reread(ctx context.Context) {
	files := p.files
	p.read(ctx, func() *spec.Set { return files })
}

// readNomad comes after Consul is read: what was registered then belongs to an allocation that Nomad knows now.
func (p *pipeline) readNomad(ctx context.Context) {
	p.specs = p.files
	if p.nomad != nil {
		live, err := p.nomad.Load(ctx)
		if err != nil {
			live = &spec.Set{Errors: []*spec.Error{{File: "--nomad", Message: err.Error()}}}
		}
		p.specs, p.nomadReadAt = &spec.Set{}, time.Now()
		p.specs.Merge(p.files)
		p.specs.Merge(live)
	}
	p.masker = secret.New(p.memory.key, p.specs.Secrets, p.specs.SecretFields)
}

// evaluate audits the view, reads again what is accused, audits again and works out each finding's life.
// It returns the result and the findings that are open after it.
func (p *pipeline) evaluate(ctx context.Context) (*finding.Result, map[string]finding.Finding) {
	result := p.audit(ctx)
	for range confirmRounds {
		accused, fresh := p.accuse(result)
		if !fresh || ctx.Err() != nil {
			break
		}
		if p.nomad != nil {
			sleep(ctx, nomadLag)
		}
		p.view.Confirm(ctx, accused)
		if p.nomad != nil {
			p.readNomad(ctx)
		}
		result = p.audit(ctx)
	}
	result.Consul = p.client.Address()
	open := store.Advance(result, p.memory.Open, result.Time)
	for at := range result.Findings {
		f := &result.Findings[at]
		f.Worsened = f.Status == finding.Ongoing && f.Severity > p.memory.Open[f.ID].Severity
	}
	return result, open
}

func (p *pipeline) audit(ctx context.Context) *finding.Result {
	in := audit.Input{Specs: p.specs, Snapshot: p.absorb(ctx), Settings: p.Config.Audit, Masker: p.masker, Now: now()}
	in.Memory = p.memory.Memory
	if p.sampler != nil {
		in.Agents = p.sampler.Agents()
	}
	return p.auditor.Run(in)
}

func now() time.Time { return time.Now().UTC() }

func sleep(ctx context.Context, d time.Duration) {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
}

// absorb moves the view's changes into memory. The first time that a site is read, its changes are
// instead those since the stored catalog.
func (p *pipeline) absorb(ctx context.Context) *catalog.Snapshot {
	snapshot, changes := p.view.Drain()
	if fresh := p.memory.unbased(snapshot); len(fresh) > 0 {
		delta := p.memory.since(ctx, snapshot, p.masker, fresh)
		if removed := removedServices(delta.Changes); len(removed) > 0 {
			p.view.Confirm(ctx, catalog.Recheck{Services: removed})
			var more []catalog.Change
			snapshot, more = p.view.Drain()
			changes, delta = append(changes, more...), p.memory.since(ctx, snapshot, p.masker, fresh)
		}
		changes = append(outside(fresh, changes), catalog.ReplaceBreaksWithGaps(delta.Sites, snapshot, delta.Changes)...)
		p.memory.based = append(p.memory.based, fresh...)
	}
	changes = p.masker.Changes(changes)
	for at := 0; p.onChange != nil && at < len(changes); at++ {
		p.onChange(&changes[at])
	}
	p.memory.add(snapshot, changes)
	return snapshot
}

// follow keeps the view current and samples agents, until the returned function is called.
func (p *pipeline) follow(ctx context.Context) (stop func()) {
	if p.sampler == nil && !p.Config.Audit.Rules["silent-rewrites"].Off {
		p.sampler = p.client.NewSampler(p.Config.Consul.Agents)
	}
	p.memory.following = true
	ctx, cancel := context.WithCancel(ctx)
	var work sync.WaitGroup
	work.Go(func() { p.view.Follow(ctx) })
	if sampler := p.sampler; sampler != nil {
		work.Go(func() { sampler.Run(ctx) })
	}
	return func() {
		cancel()
		work.Wait()
	}
}
