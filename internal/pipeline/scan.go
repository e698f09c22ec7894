package pipeline

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/notify"
)

// wrapUpTime bounds what is still read after an interrupt.
const wrapUpTime = 5 * time.Second

// Scan runs one audit, gives the result to show, and then publishes it. When ctx ends early, it reports what
// was seen so far. The result is nil if the audit could not start; with one, an error is of storing or delivery.
func Scan(ctx context.Context, o Options, show func(*finding.Result) error) (*finding.Result, error) {
	notifier, err := o.Notifier()
	if err != nil {
		return nil, err
	}
	p, err := newPipeline(o)
	if err != nil {
		return nil, err
	}
	defer p.memory.close()
	reading, cancel := outlast(ctx, wrapUpTime)
	defer cancel()

	p.read(ctx, o.LoadSpecs)
	p.absorb(reading)
	// Without a record of what was said, each run would say it again.
	announces := notifier.Enabled() && (o.DryRun != nil || !p.memory.held() && p.memory.fault == nil)
	var book notify.Ledgers = &notify.Memory{}
	if p.memory.store != nil {
		book = p.memory.store.Ledgers(p.memory.audit)
	}
	holdLeft := func(r *finding.Result) time.Duration {
		if !announces || ctx.Err() != nil {
			return 0
		}
		wait, _ := notifier.Wait(reading, r, book, now()) // Announcing meets the same error, and reports it.
		return wait
	}

	if o.Config.Watch > 0 && p.reached() {
		if announces {
			early, _ := p.evaluate(reading)
			holdLeft(early) // The hold then runs during the watch.
		}
		p.watch(ctx, reading, o.Config.Watch, "watching")
	}
	result, open := p.evaluate(reading)
	if wait := holdLeft(result); wait > 0 {
		p.watch(ctx, reading, wait, "seeing what lasts before Slack is told")
		result, open = p.evaluate(reading)
	}
	o.progress("")

	saving := context.WithoutCancel(ctx)
	unsaved := p.commit(saving, result, open)
	p.annotate(result, unsaved)
	errs := []error{unsaved, show(result), o.writeOutputs(result)}
	switch {
	case announces && unsaved == nil:
		errs = append(errs, notifier.Announce(saving, result, book, now()))
	case notifier.Enabled() && unsaved != nil:
		errs = append(errs, errors.New("nothing was sent to Slack; the next run that can write the state file sends it"))
	}
	return result, errors.Join(errs...)
}

// outlast gives a context that ends some time after ctx does.
func outlast(ctx context.Context, by time.Duration) (context.Context, context.CancelFunc) {
	longer, cancel := context.WithCancel(context.WithoutCancel(ctx))
	stop := context.AfterFunc(ctx, func() { time.AfterFunc(by, cancel) })
	return longer, func() { stop(); cancel() }
}

// reached reports whether any of the catalog could be read.
func (p *pipeline) reached() bool { return readable(p.memory.snapshot) }

func readable(s *catalog.Snapshot) bool {
	return slices.ContainsFunc(s.Coverage.Sites, func(z catalog.Site) bool { return z.Visibility != catalog.Unread })
}

// watch follows the catalog for a while or until ctx ends, and then reads it once more: a sweep may be half done.
func (p *pipeline) watch(ctx, reading context.Context, d time.Duration, doing string) {
	stop := p.follow(ctx)
	end := time.Now().Add(d)
	for left := d; left > 0 && ctx.Err() == nil; left = time.Until(end) {
		p.progress(fmt.Sprintf("%s: %s left, changes seen: %d (Ctrl-C reports now)", doing, left.Round(time.Second), p.memory.seen))
		sleep(ctx, min(left, time.Second))
		p.absorb(reading)
	}
	stop()
	p.reread(reading)
}

// annotate says what this run's memory could not do.
func (p *pipeline) annotate(r *finding.Result, unsaved error) {
	switch {
	case unsaved != nil:
		r.Notices = append(r.Notices, "this run was not recorded: "+unsaved.Error())
	case p.memory.held():
		r.Notices = append(r.Notices, fmt.Sprintf(
			"another auditor holds the state file %s, so this run read its history, but recorded and announced nothing", p.memory.settings.File))
	}
	if p.memory.store == nil {
		// With nothing remembered, nothing is known to be new.
		for _, findings := range [][]finding.Finding{r.Findings, r.Waived} {
			for at := range findings {
				findings[at].Status = ""
			}
		}
	}
}

// HasNews reports whether a person who saw the last run's report needs to see this one.
func HasNews(r *finding.Result, least finding.Severity) bool {
	isNews := func(f finding.Finding) bool {
		return f.Severity >= least && (f.Status != finding.Ongoing || f.Worsened)
	}
	return r.Failed() || slices.ContainsFunc(r.Findings, isNews) ||
		slices.ContainsFunc(r.Resolved, func(f finding.Finding) bool { return f.WaivedFor == "" && isNews(f) })
}
