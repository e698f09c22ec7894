package scan

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/wait"
)

const (
	// maxTriggers long polls wait on lists of services and nodes. Lists beyond them are woken by the index poll.
	maxTriggers      = 6
	pollPeriod       = 2 * time.Second
	namespacesPeriod = 5 * time.Second
	// narrowWait is the wait of a long poll while ACLs hide something: only its end shows that they no longer do.
	narrowWait = 8 * time.Second
	// steadyAfter is how long a site must have been followed for its next failure to count as a first one.
	steadyAfter = 30 * time.Second
	maxRest     = 15 * time.Second
)

// watcher holds what the sites of a view share while they are followed.
//
// Each site has a trigger, a blocking query on its list of services, which says that something changed;
// a sweep, which finds out what; and a poll of indexes for health and config entries.
// Services that keep changing get a blocking query of their own, in the hot set.
type watcher struct {
	*View
	// Each kind of read has its own budget, so that none can starve another.
	sweeps, hotReads, upkeep budget
	triggers                 chan struct{}
	hot                      *hotSet
}

// Follow keeps the view current until ctx ends. It rides out every failure: a site is unread meanwhile.
// The view must have been refreshed.
func (v *View) Follow(ctx context.Context) {
	v.setFollowing(true)
	defer v.setFollowing(false)
	for retry := newBackOff(time.Second); len(v.sites) == 0; {
		if wait.Sleep(ctx, retry.NextBackOff()) != nil {
			return
		}
		_ = v.Refresh(ctx) // With no sites, the view says that nothing was read.
	}
	w := &watcher{
		View:   v,
		sweeps: newBudget(0.06, 4*time.Second), hotReads: newBudget(0.02, 2*time.Second), upkeep: newBudget(0.01, time.Second),
		triggers: make(chan struct{}, maxTriggers), hot: newHotSet(maxLongPolls - maxTriggers),
	}
	var sites sync.WaitGroup
	for _, z := range v.sites {
		sites.Go(func() { w.keepFollowing(ctx, z) })
	}
	sites.Wait()
}

func (v *View) setFollowing(following bool) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.state.Time, v.following = v.snapshot().Time, following
}

// keepFollowing follows a site, and reads it afresh after each break.
func (w *watcher) keepFollowing(ctx context.Context, z *site) {
	retry := newBackOff(250 * time.Millisecond)
	var rested time.Time
	for {
		why := "the last read was incomplete"
		if w.visibility(z) < catalog.Partial {
			started := time.Now()
			err := w.follow(ctx, z)
			why = err.Error()
			if !isDiscontinuity(err) {
				w.markUnread(ctx, z, err)
			}
			if time.Since(started) > steadyAfter {
				retry.Reset()
			}
		}
		if wait.Sleep(ctx, max(retry.NextBackOff(), time.Until(rested))) != nil {
			return
		}
		started := time.Now()
		w.resync(ctx, z, consistentRead, why)
		if w.visibility(z) != catalog.Unread {
			// A fault that lasts must not turn into one full read after another.
			rested = time.Now().Add(min(10*time.Since(started), maxRest))
		}
	}
}

// follower follows one site until something breaks.
type follower struct {
	*watcher
	site  *site
	group *errgroup.Group
	// lifetime is that of the group, which hot services join as they come.
	lifetime context.Context
	lists    []*serviceList
	// nodesMoved wakes a list of nodes that has no long poll.
	nodesMoved chan struct{}
}

func (w *watcher) follow(ctx context.Context, z *site) error {
	group, ctx := errgroup.WithContext(ctx)
	f := &follower{watcher: w, site: z, group: group, lifetime: ctx, nodesMoved: make(chan struct{}, 1)}
	z.reading.RLock()
	w.mu.Lock()
	for _, namespace := range z.namespaces {
		f.lists = append(f.lists, &serviceList{namespace: namespace, floor: z.floor, swept: w.coverageOf(z).Index, moved: make(chan struct{}, 1)})
	}
	f.lists[0].polled = f.lists[0].swept // The full read took its index there.
	w.mu.Unlock()
	z.reading.RUnlock()
	for _, list := range f.lists {
		blocking := w.takeTrigger()
		group.Go(func() error {
			defer w.returnTrigger(blocking)
			return f.followServices(ctx, list, blocking)
		})
	}
	group.Go(func() error { return f.followNodes(ctx) })
	group.Go(func() error { return f.pollIndexes(ctx) })
	group.Go(func() error { return f.followEntries(ctx) })
	if z.enterprise {
		group.Go(func() error { return f.followNamespaces(ctx) })
	}
	return group.Wait()
}

func (w *watcher) takeTrigger() bool {
	select {
	case w.triggers <- struct{}{}:
		return true
	default:
		return false
	}
}

func (w *watcher) returnTrigger(taken bool) {
	if taken {
		<-w.triggers
	}
}

// await readies a request to return when the index has moved: as a long poll, or else by waiting for the index poll.
func (f *follower) await(ctx context.Context, r request, index uint64, blocking bool, moved <-chan struct{}) (request, error) {
	if index == 0 {
		return r, nil
	}
	patience := longPollWait
	if f.visibility(f.site) == catalog.Filtered {
		patience = narrowWait
	}
	if blocking {
		r.after, r.wait = index, patience
		return r, nil
	}
	select {
	case <-moved:
	case <-time.After(patience):
	case <-ctx.Done():
	}
	return r, ctx.Err()
}

func (f *follower) followNodes(ctx context.Context) error {
	blocking := f.takeTrigger()
	defer f.returnTrigger(blocking)
	var last answer
	for {
		r, err := f.await(ctx, f.site.request("catalog/nodes", "", defaultRead), last.index, blocking, f.nodesMoved)
		if err != nil {
			return err
		}
		a, err := f.rereadNodes(ctx, f.site, r)
		if err != nil {
			return err
		}
		if last.filtered && !a.filtered {
			return errACLsChanged
		}
		last = a
		if err := f.upkeep.spend(ctx, costOf(minimumCharge, a.bytes)); err != nil {
			return err
		}
	}
}

// minimumCharge, in requests, keeps a long poll that returns at once from becoming a busy loop.
const minimumCharge = 25

// pollIndexes notices what no long poll does: health, and an index that went backwards.
func (f *follower) pollIndexes(ctx context.Context) error {
	var lastChecks uint64
	for {
		checks, err := f.site.checksIndex(ctx, defaultRead)
		if err != nil {
			return describe("read the index of checks", err)
		}
		for _, list := range f.lists {
			if err := f.pollList(ctx, list, checks); err != nil {
				return err
			}
		}
		if checks < lastChecks {
			return errIndexFell
		}
		if f.visibility(f.site) >= catalog.Partial {
			return discontinuity("a consistent read failed")
		}
		bytes := 0
		if checks > lastChecks {
			if bytes, err = f.rereadFailing(ctx, f.site, checks, defaultRead); err != nil {
				return err
			}
			lastChecks = checks
		}
		if err := errors.Join(f.upkeep.spend(ctx, costOf(3+len(f.lists), bytes)), wait.Sleep(ctx, pollPeriod)); err != nil {
			return err
		}
	}
}

func (f *follower) pollList(ctx context.Context, list *serviceList, checksIndex uint64) error {
	index, err := f.site.catalogIndex(ctx, list.namespace, defaultRead)
	if err != nil {
		return describe("read the catalog's index", err)
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	switch {
	case index < list.polled:
		return errIndexFell
	case index <= list.floor:
		// Only checks were written since, and they too raise a service's index: spare the next sweep those.
		list.floor = max(list.floor, checksIndex)
	case index != list.polled:
		wait.Signal(list.moved)
		wait.Signal(f.nodesMoved)
	}
	list.polled = index
	return nil
}

// followNamespaces has the site read afresh when a namespace comes or goes.
func (f *follower) followNamespaces(ctx context.Context) error {
	for {
		if err := wait.Sleep(ctx, namespacesPeriod); err != nil {
			return err
		}
		names, _, err := f.site.readNamespaces(ctx)
		if err != nil {
			return err
		}
		if !slices.EqualFunc(names, f.lists, func(name string, list *serviceList) bool { return name == list.namespace }) {
			return discontinuity("a namespace came or went")
		}
	}
}

// followEntries polls, because a blocking query on config entries covers one kind in one namespace.
// It never breaks the site: entries that cannot be read show in the coverage.
func (f *follower) followEntries(ctx context.Context) error {
	var last uint64
	for {
		index, err := f.site.entriesIndex(ctx, f.lists[0].namespace)
		if err == nil && index != last {
			read := f.rereadEntries(ctx, f.site, defaultRead)
			if last = index; read.kinds == nil {
				last = 0
			}
			_ = f.upkeep.spend(ctx, costOf(read.requests, read.bytes))
		}
		if err := wait.Sleep(ctx, pollPeriod/4); err != nil {
			return err
		}
	}
}
