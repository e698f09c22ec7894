package scan

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"consul-auditor/internal/scan/transport"
	"consul-auditor/internal/wait"
)

const (
	// With probesPerServer, a load balancer that picks at random leaves a server out less than once in 2,900 times.
	probesPerServer = 8
	// catchUpTime is how long a follower may take to catch up, before the leader is read instead.
	catchUpTime  = 2 * time.Second
	catchUpPause = 100 * time.Millisecond
	// Each stepOfRoundTrip allows one more request in flight: on a long way, most of them are only travelling.
	stepOfRoundTrip = 250 * time.Microsecond
	minReaders      = 10
	// maxBlockingQueries leaves connections for the readers.
	maxBlockingQueries = transport.MaxConnections - minReaders
)

var errLagging = errors.New("a server lags behind the leader")

// awaitServers waits until the servers that answer have reached probe.atLeast, and gives the mode in which reads
// then hold every write up to it. The answer for one node or service cannot show that, as it carries only the index
// of its own last write. The probe must carry that of a whole table.
func (z *site) awaitServers(ctx context.Context, probe transport.Request, servers int) (transport.Consistency, error) {
	if probe.Mode == transport.ConsistentRead {
		return transport.ConsistentRead, nil
	}
	deadline := time.Now().Add(catchUpTime)
	for pause := catchUpPause; ; pause *= 2 {
		err := z.checkServers(ctx, probe, servers)
		if !errors.Is(err, errLagging) {
			return transport.StaleRead, describe("see whether the servers have caught up", err)
		}
		if time.Now().After(deadline) {
			z.client.log.Debug("reading from the leader", "datacenter", z.scope.Datacenter, "why", err)
			return transport.ConsistentRead, nil
		}
		if err := wait.Sleep(ctx, min(pause, time.Until(deadline))); err != nil {
			return transport.StaleRead, err
		}
	}
}

// checkServers sends the probe often enough to reach every server behind a load balancer.
func (z *site) checkServers(ctx context.Context, probe transport.Request, servers int) error {
	probes := slices.Repeat([]transport.Request{probe}, probesFor(servers))
	// A probe in flight is not cancelled when another fails, as that would close its connection.
	return each(ctx, z.readers(), probes, func(_ context.Context, probe transport.Request) error { return z.checkServer(ctx, probe) })
}

func probesFor(servers int) int {
	const usualServers = 3
	switch servers {
	case 0: // ACLs hide them.
		return probesPerServer * usualServers
	case 1:
		return 1
	}
	return probesPerServer * servers
}

// checkServer asks whichever server answers.
func (z *site) checkServer(ctx context.Context, probe transport.Request) error {
	a, err := z.client.GetOnce(ctx, probe)
	if transport.IsUnknownToken(err) {
		return errLagging
	}
	if err != nil {
		return err
	}
	z.roundTrip.Store(int64(a.Took))
	if a.TooOld {
		return errLagging
	}
	return nil
}

// readers is the number of requests to have in flight. Nearby, more than a few only crowd the server.
func (z *site) readers() int {
	steps := time.Duration(z.roundTrip.Load()) / stepOfRoundTrip
	return min(minReaders+int(steps), transport.MaxConnections)
}

// each works through the items with so many readers, and stops at the first error.
func each[T any](ctx context.Context, readers int, items []T, do func(context.Context, T) error) error {
	group, ctx := errgroup.WithContext(ctx)
	var next atomic.Int64
	for range min(readers, len(items)) {
		group.Go(func() error {
			for ctx.Err() == nil {
				at := int(next.Add(1)) - 1
				if at >= len(items) {
					return nil
				}
				if err := do(ctx, items[at]); err != nil {
					return err
				}
			}
			return ctx.Err()
		})
	}
	return group.Wait()
}
