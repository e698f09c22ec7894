package pipeline

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"strings"
	"time"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/secret"
	"consul-auditor/internal/spec/native"
	"consul-auditor/internal/store"
)

// shortfall says why what was read is not the whole catalog.
func shortfall(sites []catalog.Site) error {
	var errs []error
	for _, z := range sites {
		if z.Visibility >= catalog.Filtered {
			errs = append(errs, fmt.Errorf("%s: %s", z.Datacenter, z.Why))
		}
	}
	return errors.Join(errs...)
}

// Init writes a spec that describes the live catalog. If it saw only part of it, it writes that and fails.
func Init(ctx context.Context, o Options, w io.Writer) error {
	client, err := o.client()
	if err != nil {
		return err
	}
	snapshot, err := client.Snapshot(ctx, o.scope())
	o.progress("")
	if err != nil || len(snapshot.Services) == 0 && shortfall(snapshot.Coverage.Sites) != nil {
		return errors.Join(err, shortfall(snapshot.Coverage.Sites))
	}
	if err := native.Describe(w, snapshot); err != nil {
		return err
	}
	if err := shortfall(snapshot.Coverage.Sites); err != nil {
		return fmt.Errorf("the spec is incomplete: %w", err)
	}
	return nil
}

// Watch shows the changes to one service, or to all if the name is empty, until ctx ends.
func Watch(ctx context.Context, o Options, service string, show func(catalog.Change) error) error {
	client, err := o.client()
	if err != nil {
		return err
	}
	specs := o.LoadSpecs() // For what they mark as secret.
	masker := secret.New(secret.NewKey(), specs.Secrets, specs.SecretFields)
	view := client.NewView(o.scope())
	if err := view.Refresh(ctx); err != nil {
		return err
	}
	o.progress("")
	first := view.Snapshot()
	missing := shortfall(first.Coverage.Sites)
	if missing != nil && len(first.Services) == 0 {
		return missing
	}
	o.Log.Info("watching", "consul", client.Address(), "services", len(first.Services))

	ctx, cancel := context.WithCancel(ctx)
	following := make(chan struct{})
	go func() { view.Follow(ctx); close(following) }()
	defer func() { cancel(); <-following }()
	for wasMissing := false; ctx.Err() == nil; {
		select {
		case <-view.Changed():
		case <-ctx.Done():
		}
		changes, sites := view.Changes()
		if missing = shortfall(sites); missing != nil && !wasMissing {
			o.Log.Warn("not everything can be seen", "why", missing)
		}
		wasMissing = missing != nil
		for _, c := range masker.Changes(changes) {
			c.Time, c.Since = c.Time.UTC(), c.Since.UTC()
			if service == "" || c.Type == catalog.Gap || strings.EqualFold(c.Service, service) {
				if err := show(c); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

// HistoryEvent is a change or, if Finding is set, the opening or resolution of that.
type HistoryEvent struct {
	Change  catalog.Change
	Finding *finding.Finding
}

// History gives what is recorded, oldest first.
func History(ctx context.Context, o Options, q store.Query) ([]HistoryEvent, error) {
	client, err := o.client()
	if err != nil {
		return nil, err
	}
	path, err := statePath(o.Config.State, client.Address())
	if err != nil {
		return nil, err
	}
	s, err := store.OpenReader(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("there is no history in %s yet: auditor scan and auditor serve record it", path)
	} else if err != nil {
		return nil, err
	}
	defer s.Close()
	changes, err := s.History(ctx, q)
	if err != nil {
		return nil, err
	}
	findings, err := s.Findings(ctx, q)
	var events []HistoryEvent
	for _, c := range changes {
		events = append(events, HistoryEvent{Change: c})
	}
	for _, life := range findings {
		opening := life
		opening.ResolvedAt = time.Time{}
		for at, f := range map[time.Time]*finding.Finding{life.FirstSeen: &opening, life.ResolvedAt: &life} {
			if !at.IsZero() && !at.Before(q.Since) && (q.Until.IsZero() || !at.After(q.Until)) {
				events = append(events, HistoryEvent{Change: catalog.Change{Time: at}, Finding: f})
			}
		}
	}
	slices.SortStableFunc(events, func(a, b HistoryEvent) int { return a.Change.Time.Compare(b.Change.Time) })
	return events, err
}
