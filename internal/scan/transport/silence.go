package transport

import (
	"context"
	"errors"
	"net/http/httptrace"
	"time"
)

const (
	// maxSilentTries all reach one frozen server of three about once in 59,000 times.
	maxSilentTries = 10
	// leastSilentTries are made even if nothing else is answered, since there may be no other request under way.
	leastSilentTries = 6
	// A hasty try waits for the start of an answer for leastPatience at first, and then for longer, up to mostPatience.
	leastPatience = 250 * time.Millisecond
	mostPatience  = 2 * time.Second
	// largePatience multiplies that for an answer which Consul takes long to put together.
	largePatience = 8
	// totalSilence is how long no request at all may be answered before Consul counts as away.
	totalSilence = shortTimeout + time.Second
	// silenceMemory is how long first tries are hasty too, once a server was found silent.
	silenceMemory = 2 * time.Minute
)

// outlastSilence sends a request again if it gets no answer while others do, as behind a load balancer with one frozen server.
func (c *Client) outlastSilence(ctx context.Context, r Request, try func(context.Context) error) error {
	first := time.Now()
	// One of the tries waits as long as a slow server may need. That is the last, once a server is known to be silent.
	patientTry := 0
	if c.silentUntil.Load() > first.UnixNano() {
		patientTry = maxSilentTries - 1
	}
	for tries := 0; ; tries++ {
		patience := min(leastPatience<<(tries/2), mostPatience)
		switch {
		case tries == patientTry, r.After > 0:
			patience = 0
		case r.Large:
			patience *= largePatience
		}
		sent := time.Now()
		err := c.send(ctx, r, func(ctx context.Context) error { return tryWithin(ctx, patience, try) })
		r.Prepaid = false
		wasOnlySilent := err == nil && tries > 0 && time.Since(sent) < leastPatience
		if wasOnlySilent {
			c.silentUntil.Store(time.Now().Add(silenceMemory).UnixNano())
		}
		isUnanswered := errors.Is(err, context.DeadlineExceeded) && ctx.Err() == nil
		isAllSilent := min(time.Since(first), c.Budget.sinceAnswer()) > totalSilence
		isAway := isAllSilent && tries+1 >= leastSilentTries
		if !isUnanswered || isAway || c.otherAgent || tries == maxSilentTries-1 {
			return err
		}
	}
}

// tryWithin ends a try whose answer has not begun in time. A patience of 0 sets no limit.
func tryWithin(ctx context.Context, patience time.Duration, try func(context.Context) error) error {
	if patience == 0 {
		return try(ctx)
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	timer := time.AfterFunc(patience, func() { cancel(context.DeadlineExceeded) })
	defer timer.Stop()
	err := try(httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{GotFirstResponseByte: func() { timer.Stop() }}))
	if err != nil && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}
