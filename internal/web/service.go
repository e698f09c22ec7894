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
	"consul-auditor/internal/timetext"
)

// timelineChanges bounds the changes that one page of a timeline is made from, and those of health besides.
const timelineChanges = 1000

func (s *handler) servicePage(r *http.Request) page {
	name := cmp.Or(r.URL.Query().Get("name"), r.PathValue("name"))
	return page{serviceTopic(name), func(w io.Writer, audit *Audit) (int, error) {
		reader := serviceReader{
			ServicePage: report.ServicePage{Name: name, Query: r.URL.Query(), NoState: s.State == nil}, audit: audit, state: s.State,
		}
		if err := reader.read(r.Context()); err != nil {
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
}

func (r *serviceReader) read(ctx context.Context) error {
	isItsOwn := func(f *finding.Finding) bool { return strings.EqualFold(f.Service, r.Name) }
	own := r.audit.inMemory(isItsOwn)
	r.Open = r.audit.inMemory(func(f *finding.Finding) bool { return f.ClosedAt().IsZero() && f.Concerns(isItsOwn) })
	slices.SortFunc(r.Open, finding.Compare)
	now := r.liveCatalog()
	if err := r.readCatalog(ctx, now); err != nil {
		return err
	}
	if err := r.readTimeline(ctx, own); err != nil {
		return err
	}
	holdsAny := func(c *snapshot.Catalog) bool { return c != nil && len(c.Services)+len(c.Entries) > 0 }
	changed := slices.ContainsFunc(r.Changes, func(c catalog.Change) bool { return c.Type != catalog.Gap })
	// A chosen time or stretch may merely lie outside the life of a service that is gone.
	narrowed := r.Query.Get("at")+r.Query.Get("since")+r.Query.Get("until") != ""
	r.Known = holdsAny(now) || holdsAny(r.Catalog) || changed || len(r.Lives) > 0 || narrowed
	return nil
}

// timeOf reads a parameter, and gives zero if it is empty or at fault.
func (r *serviceReader) timeOf(key string) (at time.Time, ok bool) {
	text := strings.TrimSpace(r.Query.Get(key))
	meansNow := text == "now" && key != "since"
	if text == "" || meansNow {
		return time.Time{}, true
	}
	at, err := timetext.ParseTime(text, time.Now())
	if err != nil {
		r.Faults = append(r.Faults, "“"+text+"” is not a time: "+err.Error()+".")
	}
	return at, err == nil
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

func (r *serviceReader) readCatalog(ctx context.Context, now *snapshot.Catalog) error {
	at, ok := r.timeOf("at")
	sight := r.audit.Sight
	switch {
	case !ok:
		return nil
	case at.IsZero() && r.state == nil, at.IsZero() && sight.Snapshot.Coverage.ReadAny():
		r.Catalog = now
		return nil
	case r.state == nil:
		r.Faults = append(r.Faults, "An earlier catalog needs a state file.")
		return nil
	case at.After(time.Now()):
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
	recorded.Doubts = slices.DeleteFunc(recorded.Doubts, func(d snapshot.Doubt) bool { return !sight.ShowsSite(d.Scope) })
	r.Catalog = recorded
	r.IsPast = true
	return nil
}

func (r *serviceReader) readTimeline(ctx context.Context, inMemory []*finding.Finding) error {
	since, _ := r.timeOf("since")
	until, _ := r.timeOf("until")
	if since.After(cmp.Or(until, time.Now())) {
		r.Faults = append(r.Faults, "The timeline would start after its end.")
	}
	if latest := r.audit.Report.Time; until.IsZero() || until.After(latest) {
		until = latest
	}
	if since.After(until) {
		since = until
	}
	r.From = since
	r.To = until
	if r.state == nil {
		r.readRecent(inMemory)
		return nil
	}
	query := store.Query{Service: r.Name, Since: since, Until: until, Limit: timelineChanges, Holds: true}
	changes, changesErr := r.state.History(ctx, query)
	lives, livesErr := r.state.LivesOfService(ctx, query)
	watched, watchedErr := r.state.WatchedSince(ctx, since)
	r.Lives = livesOf(lives, inMemory)
	r.cutWhereLimited(changes)
	r.keepShown(changes, watched)
	return cmp.Or(changesErr, livesErr, watchedErr)
}

// readRecent makes do with the changes that the latest report holds.
func (r *serviceReader) readRecent(inMemory []*finding.Finding) {
	latest := r.audit.Report
	if r.From.Before(latest.ChangesSince) {
		r.From = latest.ChangesSince
	}
	r.Lives = livesOf(nil, inMemory)
	r.keepShown(slices.DeleteFunc(catalog.MergeByTime(latest.Changes, latest.HealthChanges), func(c catalog.Change) bool {
		isOfAnother := c.Type != catalog.Gap && !strings.EqualFold(c.Service, r.Name)
		return c.Time.After(r.To) || isOfAnother
	}), slices.Clone(r.audit.Sight.Intervals))
}

// cutWhereLimited starts the timeline where it is whole: after the oldest of any kind of line that has reached its limit.
func (r *serviceReader) cutWhereLimited(changes []catalog.Change) {
	cut := func(at time.Time) {
		if at.After(r.From) {
			r.From = at
			r.IsCut = true
		}
	}
	// Audits that share the file each record a change of health, so fewer are left once the repeats are taken out.
	limits := map[bool]int{false: timelineChanges, true: timelineChanges / 4}
	counts := map[bool]int{}
	for at := range slices.Backward(changes) {
		if c := &changes[at]; c.Type != catalog.Gap {
			isHealth := c.Type == catalog.HealthChanged
			counts[isHealth]++
			if counts[isHealth] == limits[isHealth] {
				cut(c.Time)
			}
		}
	}
	if len(r.Lives) >= timelineChanges {
		cut(r.Lives[timelineChanges-1].First.FirstSeen)
	}
}

func (r *serviceReader) keepShown(changes []catalog.Change, watched []history.Interval) {
	sight := r.audit.Sight
	r.Changes = slices.DeleteFunc(changes, func(c catalog.Change) bool { return c.Time.Before(r.From) || !sight.ShowsChange(&c) })
	r.Watched = slices.DeleteFunc(watched, func(i history.Interval) bool { return !sight.ShowsSite(i.Site) })
}
