package scan

import (
	"context"
	"maps"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/time/rate"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/scan/transport"
	"consul-auditor/internal/wait"
)

const (
	// A sweep that need not hurry takes sweepTime, at no less than slowestSweep requests a second and no more than half the cap.
	sweepTime    = time.Minute
	slowestSweep = 8
	// sweepBurst lets a small catalog be swept at once.
	sweepBurst = 100
	// maxYield is the longest that a slow sweep holds back a visit to let the burst fill up again.
	maxYield = time.Second
	// Once directAbove of the indexes have moved, reading at once is cheaper than asking first.
	directAbove           = 0.4
	directAboveWhenCapped = 0.1
	// movedWeight is that of one visit in the running share of indexes that had moved.
	movedWeight = 0.05
)

// sweeper goes round all nodes or all services of a site, whichever are fewer. A sweep that has ended proves
// that the view holds every write from before its start.
type sweeper struct {
	*follower
	slow *rate.Limiter
	// movedShare is guarded by View.mu.
	movedShare float64
}

// keepSweeping sweeps whenever there has been a write since the last sweep began.
func (f *follower) keepSweeping(ctx context.Context) error {
	s := &sweeper{follower: f, slow: rate.NewLimiter(slowestSweep, sweepBurst)}
	for {
		f.mu.Lock()
		behind := f.site.search.latest > f.site.floor
		f.mu.Unlock()
		if behind {
			if err := s.sweep(ctx); err != nil {
				return err
			}
			continue
		}
		select {
		case <-f.wakeSweep:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// byNode needs f.mu, as does sweepSize. A sweep by service also reads each namespace's list.
func (f *follower) byNode() bool {
	return len(f.site.nodes)*len(f.site.wildcardNamespaces()) < len(f.site.services)+len(f.lists)-1
}

func (f *follower) sweepSize() int {
	if f.byNode() {
		return len(f.site.nodes)
	}
	return len(f.site.services)
}

func (s *sweeper) sweep(ctx context.Context) error {
	z := s.site
	if err := s.awaitTurn(ctx, 1+probesFor(s.servers)); err != nil {
		return err
	}
	s.mu.Lock()
	search := z.search
	goal := search.latest
	probe := z.catalogProbe(s.lists[0].namespace, transport.StaleRead)
	probe.AtLeast = s.catalogIndex
	asOf := s.polledAt
	s.forgetWhatIsGone()
	byNode := s.byNode()
	s.slow.SetLimit(s.slowRate(s.sweepSize()))
	s.mu.Unlock()

	mode, err := z.awaitServers(ctx, probe, s.servers)
	if err != nil {
		return err
	}
	nodeList, err := s.rereadNodes(ctx, z, z.request("catalog/nodes", "", mode))
	if err != nil {
		return err
	}
	if err := s.cpu.sweeps.spend(ctx, costOf(minimumCharge, nodeList.Bytes)); err != nil {
		return err
	}
	if byNode {
		err = visitAll(ctx, s, s.nodeNames(), mode, s.visitNode)
	} else {
		err = s.sweepServices(ctx, goal, mode)
	}
	if err != nil {
		return err
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	if z.search != search {
		return nil // A full read has come in between, and knows better.
	}
	z.floor = goal
	z.instancesAsOf = asOf
	search.settle(goal)
	coverage := s.coverageOf(z)
	coverage.Index = max(coverage.Index, probe.AtLeast)
	return nil
}

func (s *sweeper) slowRate(size int) rate.Limit {
	perSecond := max(slowestSweep, float64(size)/sweepTime.Seconds())
	if maxRate := s.client.config.MaxRate; maxRate > 0 {
		perSecond = min(perSecond, float64(maxRate)/2)
	}
	return rate.Limit(perSecond)
}

// forgetWhatIsGone keeps the state from growing with names that came and went. It needs s.mu.
func (s *sweeper) forgetWhatIsGone() {
	z := s.site
	now := time.Now()
	for key, state := range z.services {
		if len(state.spellings) == 0 && state.changeRate.at(now) < minHotRate && state.reading.TryLock() {
			delete(z.services, key)
			state.reading.Unlock()
		}
	}
	maps.DeleteFunc(z.nodes, func(name string, state *nodeState) bool {
		return state.instances == 0 && s.state.Nodes[z.scope.Node(name)] == nil
	})
}

// nodeNames are sorted: a steady order bounds the time between two visits to a node by one sweep.
func (s *sweeper) nodeNames() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	var names []string
	for key := range s.state.Nodes {
		if s.site.holds(key.Scope()) {
			names = append(names, key.Name)
		}
	}
	slices.Sort(names)
	return names
}

func (s *sweeper) sweepServices(ctx context.Context, goal uint64, mode transport.Consistency) error {
	s.mu.Lock()
	behind := slices.DeleteFunc(slices.Clone(s.lists), func(list *serviceList) bool { return list.index >= goal })
	s.mu.Unlock()
	err := visitAll(ctx, s, behind, mode, func(ctx context.Context, list *serviceList, how visit) (visited, error) {
		r := s.site.request("catalog/services", list.namespace, how.mode)
		r.Prepaid = how.prepaid
		_, err := s.rereadList(ctx, list, r)
		return visited{}, err
	})
	if err != nil {
		return err
	}
	// A name that is new may hold instances that have left another, so it is read first.
	arrived, held := s.serviceNames()
	if err := visitAll(ctx, s, arrived, mode, s.visitService); err != nil {
		return err
	}
	return visitAll(ctx, s, held, mode, s.visitService)
}

// serviceNames gives the services that are listed but not in the view, and those that are in the view.
func (s *sweeper) serviceNames() (arrived, held []catalog.ServiceKey) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, list := range s.lists {
		for name := range list.tags {
			key := folded(s.site.key(list.namespace, name))
			if len(s.site.service(key).spellings) == 0 {
				arrived = append(arrived, key)
			}
		}
	}
	for key, state := range s.site.services {
		if len(state.spellings) > 0 {
			held = append(held, key)
		}
	}
	slices.SortFunc(held, catalog.ServiceKey.Compare)
	return arrived, held
}

type visitor[T any] func(context.Context, T, visit) (visited, error)

// visitAll visits each of the places at the sweep's pace.
func visitAll[T any](ctx context.Context, s *sweeper, places []T, mode transport.Consistency, do visitor[T]) error {
	group, groupCtx := errgroup.WithContext(ctx)
	group.SetLimit(s.site.readers())
	for _, place := range places {
		// Only one visit at a time waits for the budget, so that other reads need not queue behind them all.
		if s.awaitTurn(groupCtx, 1) != nil || s.client.Budget.Take(groupCtx) != nil {
			break
		}
		how := visit{mode: mode, prepaid: true}
		s.mu.Lock()
		s.site.search.visits++
		// Once the burst is spent, a second request costs more time than a large answer does.
		isCapped := s.movedShare > directAboveWhenCapped && !s.client.Budget.HasSpare()
		how.direct = s.movedShare > directAbove || isCapped
		s.mu.Unlock()
		group.Go(func() error {
			result, err := do(groupCtx, place, how)
			if err != nil {
				return err
			}
			s.learnFrom(result)
			return s.cpu.sweeps.spend(groupCtx, result.cost)
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}
	return ctx.Err()
}

func (s *sweeper) learnFrom(result visited) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.movedShare *= 1 - movedWeight
	if result.moved {
		s.movedShare += movedWeight
	}
	if result.surprise {
		// Where one write went unreported, others may have.
		s.site.search.hurry(s.sweepSize())
		wait.Signal(s.wakeSweep)
	}
}

// awaitTurn holds a slow sweep back, until it may send so many requests or must hurry.
func (s *sweeper) awaitTurn(ctx context.Context, requests int) error {
	started := time.Now()
	for {
		s.mu.Lock()
		hurrying := s.site.search.hurrying()
		size := s.sweepSize()
		s.mu.Unlock()
		tokens := s.slow.Tokens()
		if hurrying {
			// Ground that was covered in a hurry counts too, up to a third of a sweep.
			if tokens > -float64(size)/3 {
				s.slow.ReserveN(time.Now(), min(requests, sweepBurst))
			}
			return ctx.Err()
		}
		needNotYield := s.client.Budget.HasSpare() || time.Since(started) > maxYield
		if tokens >= 1 && needNotYield {
			s.slow.ReserveN(time.Now(), min(requests, sweepBurst))
			return ctx.Err()
		}
		select {
		case <-s.wakeSweep:
		case <-time.After(shortestRest):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
