package scan

import (
	"context"
	"time"

	"consul-auditor/internal/wait"

	"golang.org/x/time/rate"
)

// What reads cost Consul, in CPU time, as measured by the benchmarks.
const (
	requestCost = 80 * time.Microsecond
	// byteCost is per byte of an answer, and listCost per instance behind a list of service names.
	byteCost = 12 * time.Nanosecond
	listCost = time.Microsecond
)

// shortestRest makes paced reads come in runs. One at a time, waking up costs Consul more than answering.
const shortestRest = 250 * time.Millisecond

// budget paces reads to a share of one of Consul's cores.
type budget struct{ limiter *rate.Limiter }

// newBudget allows that share in the long run, and a burst of CPU time at once.
func newBudget(share float64, burst time.Duration) budget {
	return budget{rate.NewLimiter(rate.Limit(share*float64(time.Second/time.Microsecond)), int(burst.Microseconds()))}
}

// spend pays for a read that was made, by waiting if it must.
func (b budget) spend(ctx context.Context, cost time.Duration) error {
	var debt time.Duration
	for left := int(cost.Microseconds()); left > 0; left -= b.limiter.Burst() {
		debt = b.limiter.ReserveN(time.Now(), min(left, b.limiter.Burst())).Delay()
	}
	if debt < shortestRest {
		debt = 0
	}
	return wait.Sleep(ctx, debt)
}

func costOf(requests, bytes int) time.Duration {
	return time.Duration(requests)*requestCost + time.Duration(bytes)*byteCost
}
