package pipeline

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"reflect"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/robfig/cron/v3"
	"golang.org/x/sync/errgroup"

	"consul-auditor/internal/config"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/spec"
	"consul-auditor/internal/web"
)

const (
	// settleTime lets the writes of one registration arrive together.
	settleTime = 200 * time.Millisecond
	// restFactor keeps re-evaluating to about a tenth of a core, however busy the catalog is.
	restFactor = 9
	maxRest    = 5 * time.Second
	// heartbeat re-evaluates what depends on time, and nomadPeriod is how often live Nomad is asked unprompted.
	heartbeat   = 10 * time.Second
	nomadPeriod = time.Minute
	savingTime  = 3 * time.Second
	// resolvedShown is how long the live report lists what has resolved.
	resolvedShown = 24 * time.Hour
	maxResolved   = 500
)

// Reloads is how a server learns of new settings.
type Reloads struct {
	Signals <-chan os.Signal
	Config  func() (config.Config, error)
}

type server struct {
	*pipeline
	reloads   Reloads
	schedule  cron.Schedule
	metrics   *metrics
	archive   *web.Archive
	announcer *announcer
	latest    atomic.Pointer[finding.Result]
	ready     atomic.Bool

	// troubles are shown in each report while they last, by what they are about.
	troubles map[string]string
	resolved []finding.Finding
	// published is when the last scheduled report was made. What came up since is new.
	published time.Time
}

// Serve follows the catalog, alerts and serves reports until ctx ends.
func Serve(ctx context.Context, o Options, reloads Reloads) error {
	s := &server{reloads: reloads, metrics: newMetrics(), troubles: map[string]string{}, published: now()}
	o.onRequest, o.onChange = s.metrics.request, s.metrics.change
	var err error
	if s.schedule, err = ParseSchedule(o.Config.Serve.Schedule); err != nil {
		return err
	}
	notifier, err := o.Notifier()
	if err != nil {
		return err
	}
	if s.pipeline, err = newPipeline(o); err != nil {
		return err
	}
	s.memory.open(ctx)
	defer s.memory.close()
	if s.memory.held() {
		return fmt.Errorf("another auditor holds the state file %s; stop it, or use --state with another file", s.memory.settings.File)
	}
	if s.memory.fault != nil {
		return s.memory.fault
	}
	listener, err := s.listen()
	if err != nil {
		return err
	}
	s.announcer = newAnnouncer(notifier, s.memory.ledgers(), s.metrics, o.Log)
	o.Log.Info("serving", "listen", listener.Addr(), "consul", s.client.Address(), "schedule", o.Config.Serve.Schedule)

	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return listener.Serve(ctx) })
	group.Go(func() error { s.announcer.run(ctx); return nil })
	group.Go(func() error { return s.run(ctx) })
	return group.Wait()
}

func (s *server) listen() (*web.Server, error) {
	settings := s.Config.Serve
	token, err := config.Secret("AUDITOR_HTTP_TOKEN", "")
	if err != nil {
		return nil, err
	}
	if settings.ReportDir == "" && s.memory.store != nil && !s.memory.dryRun {
		settings.ReportDir = strings.TrimSuffix(s.memory.settings.File, ".db") + ".reports"
	}
	s.archive = web.NewArchive(settings.ReportDir, settings.KeepReports)
	s.archive.Version = s.Version
	return web.New(web.Config{
		Listen: settings.Listen, Token: token, ProxyAuthenticates: settings.ProxyAuthenticates,
		Latest: s.latest.Load, Ready: s.ready.Load, Metrics: s.metrics.handler, Archive: s.archive, Version: s.Version, Log: s.Log,
	})
}

// run takes turns between a full audit and following the catalog, so that runs cannot overlap.
func (s *server) run(ctx context.Context) error {
	for ctx.Err() == nil {
		s.read(ctx, s.loadSpecs)
		if result := s.update(ctx); result != nil {
			s.publish(result)
		}
		stop := s.follow(ctx)
		reload := s.await(ctx)
		stop()
		if reload {
			s.reload()
		}
	}
	saving, cancel := context.WithTimeout(context.WithoutCancel(ctx), savingTime)
	defer cancel()
	if s.masker != nil {
		s.absorb(ctx)
		s.trouble(toState, s.commit(saving, nil, nil))
	}
	s.Log.Info("stopped")
	return nil
}

// await keeps the findings current until the next full audit is due, and reports whether a reload was asked for.
func (s *server) await(ctx context.Context) (reload bool) {
	due := time.After(time.Until(s.schedule.Next(time.Now())))
	changed, rested := s.view.Changed(), time.Now()
	next := time.NewTimer(heartbeat)
	for {
		select {
		case <-ctx.Done():
			return false
		case <-due:
			return false
		case <-s.reloads.Signals:
			return true
		case <-changed:
			changed = nil
			next.Reset(max(settleTime, time.Until(rested)))
		case <-next.C:
			select {
			case <-s.view.Changed(): // This update covers it.
			default:
			}
			started := time.Now()
			if s.nomad != nil && started.Sub(s.nomadReadAt) > nomadPeriod {
				s.readNomad(ctx)
			}
			s.update(ctx)
			changed, rested = s.view.Changed(), time.Now().Add(min(restFactor*time.Since(started), maxRest))
			next.Reset(heartbeat)
		}
	}
}

// update audits the view as it stands, records it and shows it. It gives nil if it was cut short.
func (s *server) update(ctx context.Context) *finding.Result {
	result, open := s.evaluate(ctx)
	if ctx.Err() != nil {
		return nil
	}
	s.trouble(toState, s.commit(context.WithoutCancel(ctx), result, open))
	s.logNews(result)
	s.announcer.offer(result)

	shown := s.present(*result, open)
	s.metrics.result(shown)
	s.latest.Store(shown)
	if s.reached() {
		s.ready.Store(true)
	}
	return shown
}

// present widens one evaluation, which spans seconds, to what a reader of the live report needs.
func (s *server) present(r finding.Result, open map[string]finding.Finding) *finding.Result {
	r.Findings, r.Notices = slices.Clone(r.Findings), slices.Clone(r.Notices)
	// What was wrong when Consul was last seen is the best that is known of it.
	for _, f := range open {
		if f.LastSeen.Before(r.Time) && f.WaivedFor == "" && r.Coverage.Lost(&f) {
			r.Findings = append(r.Findings, f)
		}
	}
	finding.Sort(r.Findings)
	for at := range r.Findings {
		if f := &r.Findings[at]; f.FirstSeen.After(s.published) {
			f.Status = finding.New
		} else {
			f.Status = finding.Ongoing
		}
	}
	s.resolved = slices.DeleteFunc(slices.Concat(s.resolved, r.Resolved), func(f finding.Finding) bool {
		_, reopened := open[f.ID]
		return reopened || r.Time.Sub(f.ResolvedAt) > resolvedShown
	})
	s.resolved = s.resolved[max(0, len(s.resolved)-maxResolved):]
	r.Resolved = slices.Clone(s.resolved)
	finding.Sort(r.Resolved)
	for _, about := range []string{"config", "specs", toState, toReport} {
		if text := s.troubles[about]; text != "" {
			r.Notices = append(r.Notices, text)
		}
	}
	if failure := s.announcer.failure.Load(); failure != nil {
		r.Notices = append(r.Notices, *failure)
	}
	return &r
}

func (s *server) logNews(r *finding.Result) {
	for at := range r.Findings {
		if f := &r.Findings[at]; f.Severity > finding.Info && (f.Status == finding.New || f.Worsened) {
			s.Log.Info("finding opened", "id", f.ID, "rule", f.Rule, "severity", f.Severity.String(), "subject", f.Subject())
		}
	}
	for at := range r.Resolved {
		if f := &r.Resolved[at]; f.Severity > finding.Info {
			s.Log.Info("finding resolved", "id", f.ID, "rule", f.Rule, "subject", f.Subject())
		}
	}
	earlier := s.latest.Load()
	if wasFailed := earlier != nil && earlier.Failed(); r.Failed() && !wasFailed {
		failure := r.Unchecked[slices.IndexFunc(r.Unchecked, func(u finding.Unchecked) bool { return u.Failure })]
		s.Log.Warn("the audit is incomplete", "what", failure.What, "why", failure.Why)
	} else if wasFailed && !r.Failed() {
		s.Log.Info("the audit is complete again")
	}
}

func (s *server) publish(r *finding.Result) {
	s.trouble(toReport, errors.Join(s.writeOutputs(r), s.archive.Save(r)))
	s.published = r.Time
	s.Log.Info("audited", "complete", r.Complete, "services", r.Summary.Services, "instances", r.Summary.Instances,
		"errors", r.Count(finding.Error), "warnings", r.Count(finding.Warning))
}

// trouble notes that something failed or, with no error, that it works again.
func (s *server) trouble(about string, err error) {
	if err == nil {
		delete(s.troubles, about)
		return
	}
	text := map[string]string{
		toState: "history is not being recorded", toReport: "the last report was not written",
		"config": "the config was not reloaded, so the last good one is in use", "specs": "the specs were not reloaded, so the last good ones are in use",
	}[about] + ": " + err.Error()
	if about == toState || about == toReport {
		s.metrics.failures.WithLabelValues(about).Inc()
	}
	if s.troubles[about] != text {
		s.Log.Error(text)
	}
	s.troubles[about] = text
}

// loadSpecs keeps the last good specs if the new ones are broken.
func (s *server) loadSpecs() *spec.Set {
	loaded := s.LoadSpecs()
	if len(loaded.Errors) > 0 && s.files != nil && len(s.files.Errors) == 0 && s.files.Given() {
		s.trouble("specs", loaded.Errors[0])
		return s.files
	}
	s.trouble("specs", nil)
	return loaded
}

// reload takes new settings, whole or not at all.
func (s *server) reload() {
	next := s.Options
	var err error
	if next.Config, err = s.reloads.Config(); err != nil {
		s.trouble("config", err)
		return
	}
	schedule, scheduleErr := ParseSchedule(next.Config.Serve.Schedule)
	notifier, notifierErr := next.Notifier()
	if err = cmp.Or(scheduleErr, notifierErr, needsRestart(s.Config, next.Config)); err == nil {
		s.Config, s.schedule = next.Config, schedule
		s.announcer.notifier.Store(notifier)
		s.memory.configure(&s.Config)
		s.Log.Info("reloaded the config")
	}
	s.trouble("config", err)
}

func needsRestart(a, b config.Config) error {
	fixed := func(c config.Config) config.Config {
		c.Serve.Schedule, c.Serve.PublicURL = "", ""
		return config.Config{
			Consul: c.Consul, Datacenters: c.Datacenters, Partitions: c.Partitions, Namespaces: c.Namespaces,
			Nomad: c.Nomad, State: c.State, Serve: c.Serve,
		}
	}
	if !reflect.DeepEqual(fixed(a), fixed(b)) {
		return errors.New("a change to consul, the scope, nomad, state or the listener takes a restart")
	}
	return nil
}
