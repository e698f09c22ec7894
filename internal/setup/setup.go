// Package setup turns the settings into an engine with real sources, a state file and receivers.
package setup

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"slices"

	"consul-auditor/internal/audit"
	"consul-auditor/internal/audit/rules"
	"consul-auditor/internal/catalog"
	"consul-auditor/internal/config"
	"consul-auditor/internal/engine"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/report"
	"consul-auditor/internal/scan"
	"consul-auditor/internal/secret"
	"consul-auditor/internal/store"
)

// Options are the settings, and what a command gives a run besides.
type Options struct {
	Config config.Config
	// Stdin gives the text of standard input, however often it is called.
	Stdin func() ([]byte, error)
	Log   *slog.Logger
	// Secrets holds the masker of the run, which the log and the last error share. It may be nil.
	Secrets *secret.Keeper
	Version string
	// Verbose makes reports fold nothing.
	Verbose bool
	// Progress shows what is going on. It may be nil, and is called often and from several goroutines.
	Progress func(status string)
	// DryRun gets the payloads in the receivers' place, and nothing is recorded. It may be nil.
	DryRun io.Writer
	// OnRequest hears the status of each request to Consul, and OnChange each change. They may be nil.
	OnRequest func(status int)
	OnChange  func(*catalog.Change)
	// OnFullRead hears why the catalog is read in full. It may be nil.
	OnFullRead func(scan.Reason)
}

// Consul prepares a client. It makes no request.
func (o Options) Consul() (*scan.Client, error) {
	o.hideOwnTokens()
	c := o.Config.Consul
	settings := scan.Config{
		Address: c.HTTPAddr, TokenFile: c.TokenFile, CAFile: c.CAFile, CAPath: c.CAPath,
		ClientCert: c.ClientCert, ClientKey: c.ClientKey, TLSServerName: c.TLSServerName,
		MaxRate: c.MaxRate, CheckOutput: o.Config.CheckOutput, OnRequest: o.OnRequest, OnFullRead: o.OnFullRead, Log: o.Log,
	}
	if o.Progress != nil {
		settings.OnProgress = func(done, total int) {
			if done%50 == 0 {
				o.Progress(fmt.Sprintf("reading the catalog: %d of %d nodes", done, total))
			}
		}
	}
	return scan.New(settings)
}

// Scope is what is read of Consul.
func (o Options) Scope() scan.Scope {
	return scan.Scope{Datacenters: o.Config.Datacenters, Partitions: o.Config.Partitions, Namespaces: o.Config.Namespaces}
}

// Engine prepares the audit. It reads nothing yet.
func (o Options) Engine() (*engine.Engine, error) {
	o.Secrets = o.secrets()
	settings, err := o.EngineSettings()
	if err != nil {
		return nil, err
	}
	client, err := o.Consul()
	if err != nil {
		return nil, err
	}
	view := client.NewView(o.Scope())
	sources, err := o.sources(client, view)
	if err != nil {
		return nil, err
	}
	c := engine.Config{
		Settings: settings, Rules: rules.All,
		Address: client.Address(), Token: client.Token, Catalog: view, Sources: sources,
		AllDatacenters: slices.Contains(o.Config.Datacenters, "*"),
		Retention:      o.Config.State.Retention, Secrets: o.Secrets, OnChange: o.OnChange, Log: o.Log,
	}
	if !o.Config.State.Disabled {
		c.OpenStore = func(ctx context.Context) (*store.Store, error) { return o.openStore(ctx, client.Address()) }
	}
	if path, err := o.StatePath(client.Address()); err == nil && c.OpenStore != nil && o.DryRun == nil {
		c.AlarmFile = store.FileOfAudit(path, auditKeys(&o.Config)[0], "alarm")
	}
	return engine.New(c), nil
}

// EngineSettings gives the part of an engine's config that a reload can change.
func (o Options) EngineSettings() (engine.Settings, error) {
	notifications, err := o.Notifications()
	settings := engine.Settings{
		Audit: o.auditSettings(), Waivers: o.Config.Waived, Owners: o.owners(), Notify: notifications,
		Hold: o.Config.Slack.Hold, RecheckFrom: min(o.Config.NewsFrom(), notifications.LeastSeverity()),
	}
	if len(o.Config.Specs) > 0 {
		settings.SpecFiles = o.SpecFiles()
	}
	return settings, err
}

func (o Options) auditSettings() audit.Settings {
	settings := o.Config.Audit
	settings.OwnerKeys = o.Config.OwnerKeys
	return settings
}

// WriteOutputs writes the report to each file that the settings name.
func (o Options) WriteOutputs(r *finding.Result) error {
	options := report.Options{Version: o.Version, Width: 100, Verbose: o.Verbose, Rules: RuleTexts()}
	var errs []error
	for _, path := range o.Config.Outputs {
		errs = append(errs, report.WriteFile(path, r, options))
	}
	return errors.Join(errs...)
}

// RuleTexts describes every rule for a report.
func RuleTexts() []report.RuleText {
	texts := make([]report.RuleText, len(rules.All))
	for at, rule := range rules.All {
		texts[at] = report.RuleText{ID: rule.ID, Summary: rule.Summary, Explanation: rule.Explanation, Severity: rule.Severity}
	}
	return texts
}
