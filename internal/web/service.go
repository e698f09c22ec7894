package web

import (
	"cmp"
	"context"
	"errors"
	"io"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/history"
	"consul-auditor/internal/report"
	"consul-auditor/internal/snapshot"
	"consul-auditor/internal/store"
	"consul-auditor/internal/timeline"
	"consul-auditor/internal/timetext"
)

func (s *handler) servicePage(r *http.Request) page {
	name := cmp.Or(r.URL.Query().Get("name"), r.PathValue("name"))
	return page{serviceTopic(name), func(w io.Writer, audit *Audit) (int, error) {
		reader := serviceReader{
			ServicePage: report.ServicePage{Name: name, Query: r.URL.Query(), NoState: s.State == nil}, audit: audit, state: s.State,
			asked: parameters{Values: r.URL.Query()},
		}
		if err := reader.read(r.Context(), s); err != nil {
			return 0, err
		}
		status := foundOrNot(reader.Known)
		if reader.Known && len(reader.Faults) > 0 {
			status = http.StatusBadRequest
		}
		return status, s.pages(audit).WriteService(w, reader.ServicePage)
	}}
}

// serviceReader fills in a service's page.
type serviceReader struct {
	report.ServicePage
	audit *Audit
	state *store.Store
	asked parameters
}

func (r *serviceReader) read(ctx context.Context, s *handler) error {
	isItsOwn := func(f *finding.Finding) bool { return strings.EqualFold(f.Service, r.Name) }
	r.Open = r.audit.inMemory(func(f *finding.Finding) bool { return f.ClosedAt().IsZero() && f.Concerns(isItsOwn) })
	slices.SortFunc(r.Open, finding.Compare)
	now := r.liveCatalog()
	if err := r.readCatalog(ctx, now); err != nil {
		return err
	}
	q := r.asked.stretch()
	q.Service = r.Name
	r.Faults = append(r.Faults, r.asked.faults...)
	var err error
	if r.Timeline, err = s.timeline(ctx, r.audit, q); err != nil {
		return err
	}
	holdsAny := func(c *snapshot.Catalog) bool { return c != nil && len(c.Services)+len(c.Entries) > 0 }
	r.Known = holdsAny(now) || holdsAny(r.Catalog) || len(r.Open) > 0 || tellsOfAnything(r.Lines)
	if r.Known {
		return nil
	}
	// A chosen stretch may merely lie outside the life of a service that is gone.
	whole, _, err := s.record(ctx, r.audit, timeline.Query{Service: r.Name, Limit: shownLives, OwnFindings: true, Explained: true})
	if err == nil {
		whole.Keep(r.audit.Sight.ShowsChange)
		r.Known = tellsOfAnything(whole.Lines())
	}
	return err
}

// liveCatalog masks only what the page shows.
func (r *serviceReader) liveCatalog() *snapshot.Catalog {
	whole := r.audit.Sight.Snapshot
	part := catalog.NewSnapshot(whole.Time)
	part.Coverage = catalog.Coverage{Sites: whole.Coverage.Sites}
	for key, instances := range whole.Services {
		if !strings.EqualFold(key.Name, r.Name) {
			continue
		}
		part.Services[key] = instances
		for _, i := range instances {
			if node := whole.Nodes[i.NodeKey()]; node != nil {
				part.Nodes[i.NodeKey()] = node
			}
		}
	}
	for key, entry := range whole.Entries {
		if strings.EqualFold(key.Name, r.Name) {
			part.Entries[key] = entry
		}
	}
	return snapshot.Live(part, r.audit.Masker)
}

// criticalSince gives the periods of the service's instances, by the IDs that the page shows.
func (r *serviceReader) criticalSince() history.CriticalSince {
	own := history.CriticalSince{}
	for key, instances := range r.audit.Sight.Snapshot.Services {
		if !strings.EqualFold(key.Name, r.Name) {
			continue
		}
		for _, i := range instances {
			if period, isCritical := r.audit.Sight.Critical[i.Key()]; isCritical {
				own[i.Key()] = period
			}
		}
	}
	return own.WithIDs(r.audit.Masker.ID)
}

func (r *serviceReader) readCatalog(ctx context.Context, now *snapshot.Catalog) error {
	at := r.asked.time("at", timetext.ParseEnd)
	sight := r.audit.Sight
	switch {
	case len(r.asked.faults) > 0:
		return nil
	case at.IsZero() && r.state == nil, at.IsZero() && sight.Snapshot.Coverage.ReadAny():
		r.Catalog = now
		r.Live = sight.Snapshot
		r.Critical = r.criticalSince()
		return nil
	case r.state == nil:
		r.Faults = append(r.Faults, "An earlier catalog needs a state file.")
		return nil
	case at.After(time.Now().Add(time.Second)):
		r.Faults = append(r.Faults, "The chosen time has not come yet. Times are in UTC.")
		return nil
	}
	// While Consul is away, this gives the catalog as it was last read.
	recorded, err := r.state.CatalogAt(ctx, at, r.Name)
	if errors.Is(err, store.ErrBeforeHistory) {
		r.Faults = append(r.Faults, "No instances can be shown, as "+err.Error()+".")
		return nil
	}
	if err != nil {
		return err
	}
	maps.DeleteFunc(recorded.Services, func(key catalog.ServiceKey, _ []*catalog.Instance) bool { return !sight.Shows(key) })
	maps.DeleteFunc(recorded.Entries, func(key catalog.EntryKey, _ *catalog.Entry) bool { return !sight.ShowsEntry(key) })
	for key, instances := range recorded.Services {
		recorded.Services[key] = slices.DeleteFunc(instances, func(i *catalog.Instance) bool { return !sight.ShowsNode(i.NodeKey()) })
	}
	maps.DeleteFunc(recorded.Services, func(_ catalog.ServiceKey, instances []*catalog.Instance) bool { return len(instances) == 0 })
	recorded.Pending = slices.DeleteFunc(recorded.Pending, func(c catalog.Change) bool { return !sight.ShowsChange(&c) })
	recorded.Doubts = slices.DeleteFunc(recorded.Doubts, func(d snapshot.Doubt) bool { return !sight.ShowsSite(d.Scope) || r.wasWatched(d) })
	r.Catalog = recorded
	r.IsPast = true
	return nil
}

// wasWatched reports whether a doubt is only about the time since the last commit, which the audit has in fact followed.
func (r *serviceReader) wasWatched(d snapshot.Doubt) bool {
	isSinceLastCommit := !d.Unknown && !d.From.IsZero() && d.To.IsZero()
	isFollowed := slices.ContainsFunc(r.audit.Sight.Intervals, func(i history.Interval) bool {
		return i.Site == d.Site() && !i.From.After(d.From) && r.audit.Report.Time.Sub(i.To) < history.ClockSlack
	})
	return isSinceLastCommit && isFollowed && r.audit.Sight.ReadsAll()
}
