package scan

import (
	"context"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/time/rate"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/scan/transport"
	"consul-auditor/internal/wait"
)

const (
	// maxListQueries blocking queries wait on lists of services and nodes. Further lists are polled.
	maxListQueries = 6
	// listPollRate, in requests a second, is for all of those together.
	listPollRate = 20
	// hotShare is the part of the budget that services with a blocking query of their own may use.
	hotShare = 0.3
	// nodeChecksRate, in requests a second, is for finding out which checks were added or removed.
	nodeChecksRate  = 5
	nodeChecksBurst = 50
	// steadyAfter is how long a site must have been followed for its next failure to count as a first one.
	steadyAfter = 30 * time.Second
	maxRest     = 15 * time.Second
)

// watcher holds what the sites of a view share while they are followed.
type watcher struct {
	*View
	// Each kind of read has its own share, so that none can starve another.
	cpu struct{ sweeps, lists, hot, large, failing, failingNodes, upkeep cpuShare }

	listPolls, hotReads, nodeChecks *rate.Limiter
	listQueries                     chan struct{}
	hot                             *hotSet
}

func newWatcher(v *View) *watcher {
	w := &watcher{
		View:        v,
		listPolls:   rate.NewLimiter(listPollRate, listPollRate),
		hotReads:    rate.NewLimiter(rate.Inf, 0),
		nodeChecks:  rate.NewLimiter(nodeChecksRate, nodeChecksBurst),
		listQueries: make(chan struct{}, maxListQueries),
		hot:         newHotSet(maxBlockingQueries - maxListQueries),
	}
	if maxRate := v.client.config.MaxRate; maxRate > 0 {
		w.hotReads = rate.NewLimiter(rate.Limit(hotShare*float64(maxRate)), transport.BurstSeconds*maxRate)
	}
	w.cpu.sweeps = newCPUShare(0.06, 4*time.Second)
	w.cpu.lists = newCPUShare(0.03, 2*time.Second)
	w.cpu.hot = newCPUShare(0.02, 2*time.Second)
	w.cpu.large = newCPUShare(0.01, 500*time.Millisecond)
	w.cpu.failing = newCPUShare(0.02, time.Second)
	w.cpu.failingNodes = newCPUShare(0.03, time.Second)
	w.cpu.upkeep = newCPUShare(0.01, time.Second)
	return w
}

// Follow keeps the view current until ctx ends. It rides out every failure: a site is unread meanwhile.
// The view must have been refreshed.
func (v *View) Follow(ctx context.Context) {
	v.setFollowing(true)
	defer v.setFollowing(false)
	for retry := transport.NewBackOff(time.Second); len(v.sites) == 0; {
		if wait.Sleep(ctx, retry.NextBackOff()) != nil {
			return
		}
		_ = v.Refresh(ctx) // With no sites, the view says that nothing was read.
	}
	w := newWatcher(v)
	var sites sync.WaitGroup
	for _, z := range v.sites {
		sites.Go(func() { w.keepFollowing(ctx, z) })
	}
	sites.Wait()
}

func (v *View) setFollowing(following bool) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.stamp()
	v.following = following
}

// keepFollowing follows a site, and reads it afresh after each break.
func (w *watcher) keepFollowing(ctx context.Context, z *site) {
	retry := transport.NewBackOff(250 * time.Millisecond)
	var rested time.Time
	for {
		cause := fullReadCause{AfterFailure, "the last read was incomplete"}
		if w.visibility(z) < catalog.Partial {
			started := time.Now()
			cause = w.followUntilBreak(ctx, z)
			if time.Since(started) > steadyAfter {
				retry.Reset()
			}
		}
		if wait.Sleep(ctx, max(retry.NextBackOff(), time.Until(rested))) != nil {
			return
		}
		started := time.Now()
		w.resync(ctx, z, transport.StaleRead, cause)
		if w.visibility(z) != catalog.Unread {
			// A fault that lasts must not turn into one full read after another.
			rested = time.Now().Add(min(10*time.Since(started), maxRest))
		}
	}
}

func (w *watcher) followUntilBreak(ctx context.Context, z *site) fullReadCause {
	err := w.follow(ctx, z)
	if cause, needed := needsFullRead(err); needed {
		return cause
	}
	w.markUnread(ctx, z, err)
	return fullReadCause{AfterFailure, err.Error()}
}

// follower follows one site until something breaks.
type follower struct {
	*watcher
	site  *site
	group *errgroup.Group
	// lifetime is that of the group, which hot services join as they come.
	lifetime context.Context
	lists    []*serviceList
	servers  int
	// hints holds services that are likely to have changed.
	hints *queue[hint]
	// These wake the search of the likely places, the sweep, and a list of nodes that is polled.
	wakeLikely, wakeSweep, wakeNodes chan struct{}

	// The rest is guarded by View.mu.
	// catalogIndex is the highest that is known of what a full read would take for the site's index.
	catalogIndex uint64
	// polledAt is when that was last asked for.
	polledAt time.Time
	// recent holds the services that changed last, the latest first.
	recent []catalog.ServiceKey
}

func (w *watcher) follow(ctx context.Context, z *site) error {
	group, ctx := errgroup.WithContext(ctx)
	f := &follower{
		watcher: w, site: z, group: group, lifetime: ctx, hints: newQueue[hint](),
		wakeLikely: make(chan struct{}, 1), wakeSweep: make(chan struct{}, 1), wakeNodes: make(chan struct{}, 1),
	}
	z.reading.RLock()
	w.mu.Lock()
	f.lists = w.newLists(z)
	f.servers = len(w.coverageOf(z).Servers)
	f.catalogIndex = w.coverageOf(z).Index
	f.polledAt = z.instancesAsOf
	w.mu.Unlock()
	z.reading.RUnlock()

	for at, list := range f.lists {
		f.startList(func(blocking bool) error { return f.followServices(ctx, list, blocking) })
		if at == 0 {
			f.startList(func(blocking bool) error { return f.followNodes(ctx, blocking) })
		}
	}
	tasks := []func(context.Context) error{
		f.searchLikelyPlaces, f.keepSweeping, f.readDueNodes, f.readDueChecks, f.pollCatalog, f.pollChecks, f.pollEntries,
	}
	if z.enterprise {
		tasks = append(tasks, f.pollNamespaces)
	}
	for _, task := range tasks {
		group.Go(func() error { return task(ctx) })
	}
	return group.Wait()
}

// startList follows a list with a blocking query, if one is free.
func (f *follower) startList(follow func(blocking bool) error) {
	select {
	case f.listQueries <- struct{}{}:
		f.group.Go(func() error {
			defer func() { <-f.listQueries }()
			return follow(true)
		})
	default:
		f.group.Go(func() error { return follow(false) })
	}
}

// report notes that there was a write at this index. It needs f.mu.
func (f *follower) report(index uint64) {
	if index > f.site.floor {
		f.site.search.report(index)
		wait.Signal(f.wakeLikely)
		wait.Signal(f.wakeSweep)
	}
}

// noteChanges counts the changes of a read, as a service that has changed is likely to change again.
func (f *follower) noteChanges(result outcome) {
	for _, key := range result.changed {
		key = folded(key)
		f.mu.Lock()
		others := slices.DeleteFunc(f.recent, func(other catalog.ServiceKey) bool { return other == key })
		f.recent = slices.Insert(others[:min(len(others), maxRecent-1)], 0, key)
		f.mu.Unlock()
		f.countChange(key)
	}
}
