package scan

import (
	"cmp"
	"context"
	"time"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/scan/transport"
	"consul-auditor/internal/wait"
)

const (
	// narrowWait is the wait of a blocking query while ACLs hide something: only its end shows that they no longer do.
	narrowWait   = 8 * time.Second
	busyListRest = 500 * time.Millisecond
)

// serviceList follows the names of the services in one namespace.
type serviceList struct {
	namespace string
	// wake fires when the catalog was written to. It is for a list that is polled.
	wake chan struct{}

	// The rest is guarded by View.mu.
	// tags holds a digest of each service's tags, or 0 until the list has been read.
	tags  map[string]uint64
	index uint64
}

// newLists needs v.mu and z.reading.
func (v *View) newLists(z *site) []*serviceList {
	var lists []*serviceList
	byNamespace := map[string]*serviceList{}
	for _, namespace := range z.namespaces {
		list := &serviceList{namespace: namespace, wake: make(chan struct{}, 1), tags: map[string]uint64{}}
		lists = append(lists, list)
		byNamespace[namespace] = list
	}
	for key := range v.state.Services {
		if list := byNamespace[key.Namespace]; list != nil && z.holds(key.Scope) {
			list.tags[key.Name] = 0
		}
	}
	return lists
}

// await readies a request to return when the index has moved: as a blocking query, or else by waiting to be woken.
func (f *follower) await(ctx context.Context, r transport.Request, index uint64, blocking bool, wake <-chan struct{}) (transport.Request, error) {
	patience := transport.BlockingWait
	if f.visibility(f.site) == catalog.Filtered {
		patience = narrowWait
	}
	if blocking {
		r.After = index
		r.Wait = patience
		return r, nil
	}
	if index > 0 {
		select {
		case <-wake:
		case <-time.After(patience):
		case <-ctx.Done():
		}
	}
	return r, pace(ctx, f.listPolls, 1)
}

func (f *follower) followServices(ctx context.Context, list *serviceList, blocking bool) error {
	var last transport.Answer
	for {
		r, err := f.await(ctx, f.site.request("catalog/services", list.namespace, transport.StaleRead), last.Index, blocking, list.wake)
		if err != nil {
			return err
		}
		a, err := f.rereadList(ctx, list, r)
		if err != nil {
			return err
		}
		if a.Index == r.After && a.Took < r.Wait {
			if err := f.ruleOutRestore(ctx, list, a.Index); err != nil {
				return err
			}
		}
		if last.Filtered && !a.Filtered {
			return errACLsChanged
		}
		last = a
		if err := f.restAfter(ctx, r, a); err != nil {
			return err
		}
	}
}

// restAfter paces a list. It leaves a short budget to a sweep that hurries, as a list that keeps changing then tells little.
func (f *follower) restAfter(ctx context.Context, r transport.Request, a transport.Answer) error {
	f.mu.Lock()
	hurrying := f.site.search.hurrying()
	f.mu.Unlock()
	if a.Index > r.After && hurrying && !f.client.Budget.HasSpare() {
		return wait.Sleep(ctx, busyListRest)
	}
	return restIfEmptyHanded(ctx, r, a)
}

// restIfEmptyHanded keeps blocking queries that end at once, with nothing new, from becoming a busy loop.
func restIfEmptyHanded(ctx context.Context, r transport.Request, a transport.Answer) error {
	if a.Index > r.After {
		return ctx.Err()
	}
	return wait.Sleep(ctx, time.Second-a.Took)
}

// ruleOutRestore follows a blocking query that ended early with no change. A restore ends them all that way,
// with the answer from before it. So does max_query_time, or a load balancer.
func (f *follower) ruleOutRestore(ctx context.Context, list *serviceList, index uint64) error {
	now, err := f.site.readIndex(ctx, f.site.request("catalog/services", list.namespace, transport.ConsistentRead))
	if err == nil && now != index {
		return fullReadCause{AfterRestore, "a blocking query ended early with an old answer, as after a snapshot restore"}
	}
	return describe("list services", err)
}

// rereadList reads a list of services, reports its index as a write, and pays for the read.
func (f *follower) rereadList(ctx context.Context, list *serviceList, r transport.Request) (transport.Answer, error) {
	f.mu.Lock()
	r.AtLeast = list.index
	f.mu.Unlock()
	tags, a, err := f.site.readServiceNames(ctx, r)
	switch {
	case err != nil:
		return a, describe("list services", err)
	case a.Index < r.AtLeast:
		return a, errIndexFell
	case a.Filtered && f.visibility(f.site) < catalog.Filtered:
		return a, errACLsChanged
	}
	return a, f.cpu.lists.spend(ctx, f.applyList(list, tags, a.Index))
}

// applyList hints at the services that came, went or have other tags. It gives what to charge for the list.
func (f *follower) applyList(list *serviceList, tags map[string]uint64, index uint64) time.Duration {
	f.mu.Lock()
	defer f.mu.Unlock()
	cost := costOf(minimumCharge, 0)
	if index < list.index {
		return cost
	}
	for name, digest := range tags {
		key := f.site.key(list.namespace, name)
		cost += f.chargeInList(key)
		before, listed := list.tags[name]
		hasOtherTags := before != 0 && before != digest
		if !listed || hasOtherTags {
			f.hints.push(hint{key: key})
		}
	}
	for name := range list.tags {
		if tags[name] == 0 {
			f.hints.push(hint{key: f.site.key(list.namespace, name), delisted: true})
		}
	}
	list.tags = tags
	list.index = index
	if list == f.lists[0] {
		f.catalogIndex = max(f.catalogIndex, index)
	}
	f.report(index)
	wait.Signal(f.wakeLikely)
	return cost
}

func (f *follower) followNodes(ctx context.Context, blocking bool) error {
	var last transport.Answer
	for {
		r, err := f.await(ctx, f.site.request("catalog/nodes", "", transport.StaleRead), last.Index, blocking, f.wakeNodes)
		if err != nil {
			return err
		}
		a, err := f.rereadNodes(ctx, f.site, r)
		if err != nil {
			return err
		}
		if last.Filtered && !a.Filtered {
			return errACLsChanged
		}
		last = a
		if err := cmp.Or(f.cpu.upkeep.spend(ctx, costOf(minimumCharge, a.Bytes)), f.restAfter(ctx, r, a)); err != nil {
			return err
		}
	}
}
