package scan

import (
	"context"
	"slices"
	"time"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/scan/transport"
	"consul-auditor/internal/wait"
)

const (
	checksPeriod     = time.Second
	catalogPeriod    = 2 * time.Second
	entriesPeriod    = 500 * time.Millisecond
	namespacesPeriod = 5 * time.Second
)

// repeat calls do, with a pause after each call, until it fails.
func repeat(ctx context.Context, pause time.Duration, do func() error) error {
	for {
		if err := do(); err != nil {
			return err
		}
		if err := wait.Sleep(ctx, pause); err != nil {
			return err
		}
	}
}

// pollIndex sends a probe whose index is known to have reached a value.
func (z *site) pollIndex(ctx context.Context, probe transport.Request, known uint64) (uint64, error) {
	probe.AtLeast = known
	index, err := z.readIndex(ctx, probe)
	if err == nil && index < known {
		return index, errIndexFell
	}
	return index, err
}

// pollCatalog notices what no blocking query does: an index that went backwards, and writes while lists rest or are polled.
func (f *follower) pollCatalog(ctx context.Context) error {
	z := f.site
	var last uint64
	return repeat(ctx, catalogPeriod, func() error {
		if f.visibility(z) >= catalog.Partial {
			return fullReadCause{AfterFailure, "a consistent read failed"}
		}
		asked := time.Now()
		f.mu.Lock()
		known := f.catalogIndex
		f.mu.Unlock()
		index, err := z.pollIndex(ctx, z.catalogProbe(f.lists[0].namespace, transport.StaleRead), known)
		if err != nil {
			return describe("read the catalog's index", err)
		}
		if last != 0 && index != last {
			wait.Signal(f.wakeNodes)
			for _, list := range f.lists {
				wait.Signal(list.wake)
			}
		}
		last = index
		f.mu.Lock()
		defer f.mu.Unlock()
		f.catalogIndex = max(f.catalogIndex, index)
		f.polledAt = asked
		f.report(index)
		if z.search.latest <= z.floor {
			z.instancesAsOf = asked
		}
		return nil
	})
}

// pollChecks reads the failing checks whenever a check was written to. Where those are so many that the read must
// be rare, it reads the nodes' own in between: a failed agent must not wait for the output of ten thousand checks.
func (f *follower) pollChecks(ctx context.Context) error {
	z := f.site
	var allDue, nodesDue time.Time
	return repeat(ctx, checksPeriod, func() error {
		asked := time.Now()
		f.mu.Lock()
		known := z.checksIndex
		f.mu.Unlock()
		index, err := z.pollChecksIndex(ctx, known)
		if err != nil {
			return describe("read the index of checks", err)
		}
		f.mu.Lock()
		nodesKnown := z.failingNodes.index
		count := z.failing.byNode.count()
		f.mu.Unlock()
		switch {
		case index == known:
		case asked.After(allDue):
			bytes, err := f.readFailingNow(ctx, index)
			if err != nil {
				return err
			}
			allDue = time.Now().Add(f.cpu.failing.charge(costOf(3, bytes)))
		case asked.After(nodesDue) && index > nodesKnown:
			read, _, err := f.rereadFailing(ctx, z, checksQuery{nodesOnly: true, atLeast: index})
			nodesDue = time.Now().Add(f.cpu.failingNodes.charge(costOf(3, read.bytes) + time.Duration(count)*filterCost))
			return err
		default:
			return nil
		}
		f.mu.Lock()
		defer f.mu.Unlock()
		z.checksAsOf = asked
		return nil
	})
}

// readFailingNow brings all health up to date, and hints at the services that it shows to have a new instance.
func (f *follower) readFailingNow(ctx context.Context, atLeast uint64) (bytes int, err error) {
	read, arrivals, err := f.rereadFailing(ctx, f.site, checksQuery{atLeast: atLeast})
	for _, key := range arrivals {
		f.hints.push(hint{key: key})
		wait.Signal(f.wakeLikely)
	}
	return read.bytes, err
}

// readDueChecks reads all checks on each node where one may have been added or removed.
func (f *follower) readDueChecks(ctx context.Context) error {
	for {
		names, err := f.site.checksDue.await(ctx, 1)
		if err != nil {
			return err
		}
		read, err := f.readNodeChecks(ctx, f.site, names[0], transport.StaleRead)
		if err != nil {
			return err
		}
		f.applyNodeChecks(f.site, names[0], read)
		if err := pace(ctx, f.nodeChecks, 1); err != nil {
			return err
		}
		if err := f.cpu.upkeep.spend(ctx, costOf(1, read.bytes)); err != nil {
			return err
		}
	}
}

// pollNamespaces has the site read afresh when a namespace comes or goes.
func (f *follower) pollNamespaces(ctx context.Context) error {
	unchanged := func(mode transport.Consistency) (bool, error) {
		names, _, err := f.site.readNamespaces(ctx, mode)
		return slices.EqualFunc(names, f.lists, func(name string, list *serviceList) bool { return name == list.namespace }), err
	}
	return repeat(ctx, namespacesPeriod, func() error {
		same, err := unchanged(transport.StaleRead)
		seemsChanged := err == nil && !same
		if transport.IsUnknownToken(err) || seemsChanged {
			same, err = unchanged(transport.ConsistentRead)
		}
		if err == nil && !same {
			return fullReadCause{AfterNamespaceChange, "a namespace came or went"}
		}
		return err
	})
}

// pollEntries polls, because a blocking query on config entries covers one kind.
// It never breaks the site: entries that cannot be read show in the coverage, which then speaks for their age.
func (f *follower) pollEntries(ctx context.Context) error {
	z := f.site
	return repeat(ctx, entriesPeriod, func() error {
		asked := time.Now()
		f.mu.Lock()
		known := z.entriesIndex
		failed := z.entriesFailed
		f.mu.Unlock()
		probe := z.entriesProbe(f.lists[0].namespace, transport.StaleRead)
		probe.AtLeast = known
		index, err := z.readIndex(ctx, probe)
		var cost time.Duration
		isDue := index != known || failed
		if err == nil && isDue {
			read := f.rereadEntries(ctx, z, transport.StaleRead, index)
			cost = costOf(read.requests, read.bytes)
		}
		if err == nil || !transport.IsTransient(err) {
			f.mu.Lock()
			z.entriesAsOf = asked
			f.mu.Unlock()
		}
		return f.cpu.upkeep.spend(ctx, cost)
	})
}
