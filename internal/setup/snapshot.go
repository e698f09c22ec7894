package setup

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"time"

	"consul-auditor/internal/audit/rules"
	"consul-auditor/internal/catalog"
	"consul-auditor/internal/engine"
	"consul-auditor/internal/evidence"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/secret"
	"consul-auditor/internal/snapshot"
	"consul-auditor/internal/spec"
	"consul-auditor/internal/store"
)

// OpenHistory opens the state file to read about a time, which may be zero. A name or a config file picks that audit's history.
func (o Options) OpenHistory(ctx context.Context, at time.Time) (*store.Store, error) {
	client, err := o.Consul()
	if err != nil {
		return nil, err
	}
	path, err := o.StatePath(client.Address())
	if err != nil {
		return nil, err
	}
	options := store.Options{Address: client.Address(), At: at}
	if o.Config.Name != "" || o.Config.Path != "" {
		options.AuditKeys = auditKeys(&o.Config)[:1]
	}
	s, err := store.OpenReader(ctx, path, options)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("there is no history in %s yet: auditor scan and auditor serve record it", path)
	}
	return s, err
}

// LiveCatalog reads Consul. It fails if nothing could be read.
func (o Options) LiveCatalog(ctx context.Context, masker *secret.Masker) (*snapshot.Catalog, error) {
	client, err := o.Consul()
	if err != nil {
		return nil, err
	}
	view := client.NewView(o.Scope())
	if err := view.Refresh(ctx); err != nil {
		return nil, err
	}
	raw := view.Snapshot()
	live := snapshot.Live(raw, masker)
	if !raw.Coverage.ReadAny() {
		return nil, fmt.Errorf("nothing could be read of the catalog. %s", live.Doubts[0])
	}
	links, err := view.NewLinkReader().Read(ctx)
	if err != nil {
		return nil, err
	}
	live.Links = masker.Links(links, live.Snapshot)
	return live, nil
}

// RecordedCatalog gives the catalog of a time, or one service of it, within the scope of the settings.
func (o Options) RecordedCatalog(ctx context.Context, at time.Time, service string) (*snapshot.Catalog, error) {
	s, err := o.OpenHistory(ctx, at)
	if err != nil {
		return nil, err
	}
	defer s.Close()
	c, err := s.CatalogAt(ctx, at, service)
	if err != nil {
		return nil, err
	}
	return c, o.narrow(c, "the history of that time")
}

// SavedCatalog reads a snapshot, within the scope of the settings.
func (o Options) SavedCatalog(path string) (*snapshot.Catalog, error) {
	c, err := snapshot.ReadFile(path)
	if err != nil {
		return nil, err
	}
	return c, o.narrow(c, "snapshot "+path)
}

// narrow refuses a catalog that lacks a datacenter which the settings name: it would pass for an empty one.
func (o Options) narrow(c *snapshot.Catalog, name string) error {
	c.KeepScopes(o.Config.Datacenters, o.Config.Partitions, o.Config.Namespaces)
	if len(c.Coverage.Sites) == 0 {
		return fmt.Errorf("%s holds nothing of the datacenters, partitions and namespaces that are asked for", name)
	}
	for _, datacenter := range o.Config.Datacenters {
		if datacenter != "*" && len(c.Coverage.SitesFor(catalog.Scope{Datacenter: datacenter})) == 0 {
			return fmt.Errorf("%s does not hold the datacenter %s", name, datacenter)
		}
	}
	return nil
}

// SnapshotEngine prepares the audit of a snapshot file. It has no live source, no state and no receiver.
func (o Options) SnapshotEngine(path string, c *snapshot.Catalog) (*engine.Engine, error) {
	o.Secrets = o.secrets()
	if c.Service != "" {
		return nil, fmt.Errorf("snapshot %s holds only the service %s, and an audit needs the whole catalog", path, c.Service)
	}
	// A second read would find the same.
	settings := engine.Settings{Audit: o.auditSettings(), Waivers: o.Config.Waived, Owners: o.owners(), RecheckFrom: finding.Error + 1}
	settings.Audit.BeforeMerge = true
	settings.Audit.FromSnapshot = true
	if len(o.Config.Specs) > 0 {
		settings.SpecFiles = snapshotSpecs{o.SpecFiles(), c}
	}
	var sources []engine.Source
	if c.Links != nil {
		sources = append(sources, engine.Polled(evidence.Links, linkPeriod, func(context.Context) (*catalog.Links, error) { return c.Links, nil }))
	}
	return engine.New(engine.Config{
		Settings: settings, Rules: rules.All, Sources: sources, Address: "snapshot " + path,
		Catalog: savedCatalog{c.Snapshot}, Secrets: o.Secrets, Log: o.Log,
	}), nil
}

// snapshotSpecs expect nothing of what a snapshot masks.
type snapshotSpecs struct {
	*SpecFiles
	catalog *snapshot.Catalog
}

func (s snapshotSpecs) Load() *spec.Set {
	set := s.SpecFiles.Load()
	s.catalog.LeaveOpen(set, s.secrets.Masker())
	return set
}

// savedCatalog is an engine.Catalog that never changes.
type savedCatalog struct{ snapshot *catalog.Snapshot }

func (savedCatalog) Refresh(context.Context) error                  { return nil }
func (savedCatalog) Follow(context.Context)                         {}
func (savedCatalog) Changed() <-chan struct{}                       { return nil }
func (savedCatalog) Confirm(context.Context, catalog.Recheck)       {}
func (c savedCatalog) Drain() (*catalog.Snapshot, []catalog.Change) { return c.snapshot, nil }
