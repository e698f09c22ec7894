package scan

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"consul-auditor/internal/catalog"
)

// serviceList follows the services of one namespace. Its indexes are guarded by View.mu.
type serviceList struct {
	namespace string
	// floor is an index up to which every write is in the view. swept is the list's own index at the last sweep,
	// and pulsed is the last that the index poll saw.
	floor, swept, polled uint64
	moved                chan struct{}
}

func (f *follower) followServices(ctx context.Context, list *serviceList, blocking bool) error {
	var last answer
	for {
		r, err := f.await(ctx, f.site.request("catalog/services", list.namespace, defaultRead), last.index, blocking, list.moved)
		if err != nil {
			return err
		}
		sent := time.Now()
		names, a, err := f.site.readServiceNames(ctx, r)
		if err != nil {
			return describe("list services", err)
		}
		// A restore ends every long poll at once, with the answer from before it.
		cutShort := a.index == r.after && time.Since(sent) < r.wait
		switch {
		case cutShort:
			return discontinuity("a blocking query ended early with no change, as after a snapshot restore")
		case a.index < last.index:
			return errIndexFell
		case last.filtered && !a.filtered, a.filtered && f.visibility(f.site) < catalog.Filtered:
			return errACLsChanged
		}
		last = a
		if err := f.sweep(ctx, list, names, a.index); err != nil {
			return err
		}
	}
}

// visit is one service in a sweep.
type visit struct {
	key catalog.ServiceKey
	// known is the index up to which it is in the view, or 0 if it must be read whatever its index.
	known uint64
	// newest is the last write to an instance of it that the view holds. No true index is lower.
	newest uint64
}

func (f *follower) sweep(ctx context.Context, list *serviceList, names []string, index uint64) error {
	visits, instances := f.plan(list, names, index)
	err := each(ctx, visits, func(ctx context.Context, v visit) error {
		cost, err := f.visit(ctx, v)
		if err != nil && !unaddressable(err) {
			return describe(fmt.Sprintf("read service %q", v.key.Name), err)
		}
		return f.sweeps.spend(ctx, cost)
	})
	if err != nil {
		return err
	}
	f.mu.Lock()
	list.floor, list.swept = max(list.floor, index), max(list.swept, index)
	swept := slices.MinFunc(f.lists, func(a, b *serviceList) int { return cmp.Compare(a.swept, b.swept) }).swept
	coverage := f.coverageOf(f.site)
	coverage.Index = max(coverage.Index, swept)
	f.mu.Unlock()
	return f.sweeps.spend(ctx, costOf(minimumCharge, 0)+time.Duration(instances)*listCost)
}

// plan puts first the services that came or went, then those that changed lately.
func (f *follower) plan(list *serviceList, names []string, index uint64) (visits []visit, instances int) {
	f.mu.Lock()
	defer f.mu.Unlock()
	listed := make(map[string]bool, len(names))
	spellings := make(map[catalog.ServiceKey]int, len(names))
	for _, name := range names {
		key := f.site.key(list.namespace, name)
		listed[name] = true
		spellings[folded(key)]++
		instances += len(f.state.Services[key])
		f.site.service(key)
	}
	var recent, cold []visit
	now := time.Now()
	for key, state := range f.site.services {
		if key.Namespace != list.namespace {
			continue
		}
		delisted := func(name string) bool { return !listed[name] }
		v := visit{key: key, known: max(list.floor, state.index)}
		if len(state.spellings) > 0 && index > v.known {
			for _, i := range f.state.Services[f.site.key(key.Namespace, state.spellings[0])] {
				v.newest = max(v.newest, i.Modify)
			}
		}
		switch {
		case spellings[key] != len(state.spellings) || slices.ContainsFunc(state.spellings, delisted):
			visits = append(visits, visit{key: key})
		case len(state.spellings) == 0:
			if state.changeRate.at(now) < minHotRate && state.reading.TryLock() {
				delete(f.site.services, key)
				state.reading.Unlock()
			}
		case index <= v.known:
		case state.changeRate.at(now) >= minHotRate:
			recent = append(recent, v)
		default:
			cold = append(cold, v)
		}
	}
	if len(recent) > maxLongPolls {
		cold, recent = append(cold, recent...), nil
	}
	// A steady order bounds the time between two visits to a service by one sweep.
	slices.SortFunc(cold, func(a, b visit) int { return strings.Compare(a.key.Name, b.key.Name) })
	return slices.Concat(visits, recent, cold), instances
}

// visit reads a service if its index has moved, and gives what that cost.
func (f *follower) visit(ctx context.Context, v visit) (time.Duration, error) {
	cost := time.Duration(0)
	if v.known > 0 {
		a, err := f.client.get(ctx, f.site.probe(v.key), ignoreBody)
		if cost = requestCost; err != nil || v.newest <= a.index && a.index <= v.known {
			return cost, err
		}
	}
	bytes, changed, err := f.reread(ctx, f.site, v.key, defaultRead)
	if changed {
		f.countChange(v.key)
	}
	return cost + costOf(1, bytes), err
}
