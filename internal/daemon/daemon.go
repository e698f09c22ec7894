// Package daemon keeps an engine running: it audits in full on a schedule, reloads the config, and serves
// the report and metrics.
package daemon

import (
	"cmp"
	"context"
	"errors"
	"net/url"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/robfig/cron/v3"
	"golang.org/x/sync/errgroup"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/config"
	"consul-auditor/internal/engine"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/notify"
	"consul-auditor/internal/secret"
	"consul-auditor/internal/setup"
	"consul-auditor/internal/store"
	"consul-auditor/internal/wait"
	"consul-auditor/internal/web"
)

// savingTime bounds the last commit.
const savingTime = 3 * time.Second

// Reloads is how a daemon learns of new settings.
type Reloads struct {
	Signals <-chan os.Signal
	Config  func() (config.Config, error)
}

type daemon struct {
	setup.Options
	engine   *engine.Engine
	reloads  Reloads
	schedule cron.Schedule
	metrics  *metrics
	archive  *web.Archive
	// stopDelivery ends the delivery that runs in the background.
	stopDelivery func()

	feed  web.Feed
	ready atomic.Bool
	// troubles holds the text of each that lasts.
	troubles [troubleKinds]string
}

// Run follows the catalog, alerts and serves reports until ctx ends.
func Run(ctx context.Context, o setup.Options, reloads Reloads) error {
	d := &daemon{Options: o, reloads: reloads, metrics: newMetrics()}
	d.Secrets = cmp.Or(d.Secrets, secret.NewKeeper())
	d.OnRequest = d.metrics.request
	d.OnFullRead = d.metrics.fullRead
	d.OnChange = func(c *catalog.Change) {
		d.metrics.change(c)
		d.feed.NoteChange(c)
	}
	var err error
	if d.schedule, err = ParseSchedule(o.Config.Serve.Schedule); err != nil {
		return err
	}
	if d.engine, err = d.Engine(); err != nil {
		return err
	}
	defer d.engine.Close()
	if err := d.engine.Open(ctx); err != nil {
		return err
	}
	state, err := d.engine.StateReader(ctx)
	if err != nil {
		return err
	}
	if state != nil {
		defer state.Close()
	}
	server, err := d.listen(state)
	if err != nil {
		return err
	}
	d.Log.Info("serving", "listen", server.Addr(), "consul", d.engine.Address(), "schedule", o.Config.Serve.Schedule)

	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return server.Serve(ctx) })
	group.Go(func() error {
		d.audit(ctx)
		return nil
	})
	return group.Wait()
}

func (d *daemon) listen(reader *store.Store) (*web.Server, error) {
	settings := d.Config.Serve
	token, err := config.Secret("AUDITOR_HTTP_TOKEN", "")
	if err != nil {
		return nil, err
	}
	d.Secrets.AddOwn(token)
	if state := d.engine.StatePath(); settings.ReportDir == "" && state != "" && d.DryRun == nil {
		settings.ReportDir = defaultReportDir(state, d.Config.Name)
	}
	d.archive = web.NewArchive(settings.ReportDir, settings.KeepReports)
	d.archive.Version = d.Version
	return web.New(web.Config{
		Listen: settings.Listen, Token: token, ProxyAuthenticates: settings.ProxyAuthenticates,
		AllowSilences: settings.AllowSilences, PublicURL: settings.PublicURL,
		Feed: &d.feed, State: reader, Ready: d.ready.Load,
		Metrics: d.metrics.handler, Archive: d.archive, Version: d.Version, Log: d.Log,
	})
}

// defaultReportDir keeps the reports of named audits that share a state file apart.
func defaultReportDir(state, name string) string {
	if name != "" {
		name = "." + url.PathEscape(name)
	}
	return strings.TrimSuffix(state, ".db") + name + ".reports"
}

// audit takes turns between a full audit and following the catalog, so that runs cannot overlap.
func (d *daemon) audit(ctx context.Context) {
	d.startDelivery(ctx)
	for ctx.Err() == nil {
		d.engine.Read(ctx)
		if step := d.engine.Step(ctx); step != nil {
			d.publish(d.show(step))
		}
		if reload := d.follow(ctx); reload {
			d.reload(ctx)
		}
	}
	saving, cancel := context.WithTimeout(context.WithoutCancel(ctx), savingTime)
	defer cancel()
	d.noteTrouble(notRecorded, d.engine.Flush(saving))
	d.stopDelivery()
	d.Log.Info("stopped")
}

func (d *daemon) startDelivery(ctx context.Context) {
	d.stopDelivery = wait.Background(ctx, func(ctx context.Context) {
		d.engine.Deliver(ctx, func(kind notify.Kind, err error) {
			d.metrics.failures.WithLabelValues(string(kind)).Inc()
			d.Log.Error(kind.Name()+" was not told, and will be", "error", err)
		})
	})
}

// follow keeps the findings current until the next full audit is due, and reports whether a reload was asked for.
func (d *daemon) follow(ctx context.Context) (reload bool) {
	stop := make(chan struct{})
	due := time.After(time.Until(d.schedule.Next(time.Now())))
	go func() {
		defer close(stop)
		select {
		case <-d.reloads.Signals:
			reload = true
		case <-due:
		case <-ctx.Done():
		}
	}()
	d.engine.Follow(ctx, stop, func(step *engine.Step) { d.show(step) })
	<-stop
	return reload
}

// show passes a step on to the log, the metrics and the pages. It gives the report with the daemon's own notices.
func (d *daemon) show(step *engine.Step) *finding.Result {
	d.noteTrouble(notRecorded, step.StateErr)
	d.metrics.receivers(step.Failing)
	d.logEvents(step)

	report := *step.Report
	report.Notices = slices.Concat(report.Notices, d.Secrets.Masker().Texts(d.notices(step)))
	d.metrics.report(&report)
	audit := web.Audit{Report: &report, Open: d.engine.OpenFindings(), Sight: d.engine.Sight(), Masker: d.Secrets.Masker()}
	audit.Owners = d.engine.Owners()
	d.feed.Publish(audit, step.Events)
	if step.ReadAny {
		d.ready.Store(true)
	}
	return &report
}

func (d *daemon) publish(r *finding.Result) {
	d.noteTrouble(notWritten, errors.Join(d.WriteOutputs(r), d.archive.Save(r)))
	d.engine.MarkReported()
	d.Log.Info("audited", "complete", r.Complete, "services", r.Summary.Services, "instances", r.Summary.Instances,
		"errors", r.Count(finding.Error), "warnings", r.Count(finding.Warning))
}
