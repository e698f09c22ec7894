package transport

import (
	"context"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/consul/api"
	"golang.org/x/sync/errgroup"
	"golang.org/x/time/rate"
	"pgregory.net/rapid"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/testkit/testenv"
)

// sentWithin counts the requests that several readers get to send in a time.
func sentWithin(t *testing.T, b *budget, d time.Duration) int {
	ctx, cancel := context.WithTimeout(t.Context(), d)
	defer cancel()
	var sent atomic.Int64
	var readers sync.WaitGroup
	for range MaxConnections {
		readers.Go(func() {
			for b.Take(ctx) == nil {
				sent.Add(1)
				time.Sleep(time.Millisecond)
			}
		})
	}
	readers.Wait()
	return int(sent.Load())
}

func between(t testenv.Fataler, what string, got, least, most int) {
	t.Helper()
	if got < least || got > most {
		t.Fatalf("%s: %d, want %d to %d", what, got, least, most)
	}
}

func TestTheCapHoldsAfterABurstThatTwoFullReadsFitIn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBudget(100)
		b.Fit(catalog.Scope{}, 2500)
		between(t, "the first second", sentWithin(t, b, time.Second), 5000, 6100)
		b.Fit(catalog.Scope{}, 2500)
		between(t, "the next minute", sentWithin(t, b, time.Minute), 5990, 6001)
	})
}

func TestARefusalSlowsEveryReaderAndRecoveryIsSlow(t *testing.T) {
	for _, maxRate := range []int{100, 0} {
		synctest.Test(t, func(t *testing.T) {
			b := newBudget(maxRate)
			for range MaxConnections {
				b.refused()
			}
			between(t, "the pause", sentWithin(t, b, refusalPause-time.Millisecond), 0, 0)
			between(t, "the first 10 s", sentWithin(t, b, 10*time.Second), 500, 600)
			b.refused()
			between(t, "after another refusal", sentWithin(t, b, 11*time.Second), 300, 400)
			time.Sleep(2 * time.Minute)
			between(t, "once it has recovered", sentWithin(t, b, 10*time.Second), 990, 1010)
			time.Sleep(burstReturns)
			sentWithin(t, b, time.Millisecond)
			time.Sleep(BurstSeconds * time.Second)
			between(t, "with the burst back", sentWithin(t, b, time.Second), 1000, 31_000)
		})
	}
}

func TestAnyLimitMakesReadsSlowerButNeverFailsThem(t *testing.T) {
	testenv.Property(t, func(t *rapid.T) {
		maxRate := rapid.SampledFrom([]int{0, 20, 100, 1000}).Draw(t, "cap")
		limit := rapid.IntRange(5, 300).Draw(t, "the server's limit")
		burst := rapid.IntRange(1, 10*limit).Draw(t, "the server's burst")
		code := rapid.SampledFrom([]int{http.StatusTooManyRequests, http.StatusServiceUnavailable}).Draw(t, "status")
		rapid.SyncTest(t, func(t *rapid.T) {
			c, err := New(Config{MaxRate: maxRate})
			testenv.Must(t, err)
			server := rate.NewLimiter(rate.Limit(limit), burst)
			answer := func(context.Context) error {
				if !server.Allow() {
					return api.StatusError{Code: code, Body: "rate limit exceeded"}
				}
				return nil
			}
			var readers errgroup.Group
			readers.SetLimit(10)
			for range 300 {
				readers.Go(func() error { return c.retry(context.Background(), Request{}, answer) })
			}
			testenv.Must(t, readers.Wait())
		})
	})
}

func TestARefusalThatLastsEndsTheRead(t *testing.T) {
	patiences := map[int]time.Duration{http.StatusTooManyRequests: limitPatience, http.StatusServiceUnavailable: maxRetryTime}
	for code, patience := range patiences {
		synctest.Test(t, func(t *testing.T) {
			c, err := New(Config{MaxRate: 100})
			testenv.Must(t, err)
			started := time.Now()
			err = c.retry(t.Context(), Request{}, func(context.Context) error { return api.StatusError{Code: code} })
			testenv.Same(t, StatusOf(err), code)
			between(t, "seconds", int(time.Since(started).Seconds()), int(patience.Seconds()), int(patience.Seconds())+3)
		})
	}
}

func TestAnotherAgentSharesTheBudgetButCannotSlowIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, err := New(Config{MaxRate: 100})
		testenv.Must(t, err)
		other, err := c.To("other.test:8500")
		testenv.Must(t, err)
		err = other.retry(t.Context(), Request{}, func(context.Context) error {
			return api.StatusError{Code: http.StatusServiceUnavailable}
		})
		testenv.Same(t, StatusOf(err), http.StatusServiceUnavailable)
		between(t, "the burst", sentWithin(t, other.Budget, time.Second), 1000, 1100)
		between(t, "what it leaves", sentWithin(t, c.Budget, time.Second), 99, 101)
	})
}

func TestABlockingQueryThatFailsLateIsTriedAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, err := New(Config{})
		testenv.Must(t, err)
		tries := 0
		testenv.Must(t, c.retry(t.Context(), Request{After: 1, Wait: BlockingWait}, func(context.Context) error {
			tries++
			if tries > 1 {
				return nil
			}
			time.Sleep(BlockingWait)
			return api.StatusError{Code: http.StatusInternalServerError, Body: "node is not the leader"}
		}))
	})
}
