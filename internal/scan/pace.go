package scan

import (
	"context"
	"time"

	"golang.org/x/time/rate"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/wait"
)

// What reads cost Consul, in CPU time, as measured by the benchmarks.
const (
	requestCost = 80 * time.Microsecond
	// byteCost is per byte of an answer, and listCost per instance behind a list of service names.
	byteCost = 12 * time.Nanosecond
	listCost = time.Microsecond
	// tagCost is per tag of such an instance, beyond the few that listCost allows for.
	tagCost = 50 * time.Nanosecond
	fewTags = 5
	// filterCost is per check or instance that a filter is tried on.
	filterCost = 2 * time.Microsecond
	// minimumCharge, in requests, paces the blocking queries on small lists that keep changing.
	minimumCharge = 25
)

// shortestRest makes paced reads come in runs. One at a time, waking up costs Consul more than answering.
const shortestRest = 250 * time.Millisecond

// cpuShare paces one kind of read to a share of one of Consul's cores. The budget counts requests, whatever they cost.
type cpuShare struct{ limiter *rate.Limiter }

// newCPUShare allows that share in the long run, and a burst of CPU time at once.
func newCPUShare(share float64, burst time.Duration) cpuShare {
	return cpuShare{rate.NewLimiter(rate.Limit(share*float64(time.Second/time.Microsecond)), int(burst.Microseconds()))}
}

// charge pays for a read that was made, and says how long to rest for it.
func (s cpuShare) charge(cost time.Duration) (rest time.Duration) {
	for left := int(cost.Microseconds()); left > 0; left -= s.limiter.Burst() {
		rest = s.limiter.ReserveN(time.Now(), min(left, s.limiter.Burst())).Delay()
	}
	if rest < shortestRest {
		return 0
	}
	return rest
}

// spend is charge with its rest.
func (s cpuShare) spend(ctx context.Context, cost time.Duration) error {
	return wait.Sleep(ctx, s.charge(cost))
}

func costOf(requests, bytes int) time.Duration {
	return time.Duration(requests)*requestCost + time.Duration(bytes)*byteCost
}

// costInList is what a service adds to the cost of a list of names. Its first instance stands for all.
func costInList(instances []*catalog.Instance) time.Duration {
	if len(instances) == 0 {
		return 0
	}
	manyTags := max(0, len(instances[0].Tags)-fewTags)
	return time.Duration(len(instances)) * (listCost + time.Duration(manyTags)*tagCost)
}

// pace waits for tokens. Unlike the limiter's own Wait, it does not fail early because ctx has a deadline.
func pace(ctx context.Context, limiter *rate.Limiter, tokens int) error {
	return wait.Sleep(ctx, limiter.ReserveN(time.Now(), tokens).Delay())
}
