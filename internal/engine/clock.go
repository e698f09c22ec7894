package engine

import (
	"time"

	"consul-auditor/internal/history"
)

// clock is the one place in which a jump of the wall clock is noticed.
type clock struct {
	wall func() time.Time
	// last is the latest reading, and lastAt when it was taken, by the monotonic clock.
	last, lastAt time.Time
	// step adds up the jumps that the lifecycle has not heard of yet.
	step time.Duration
}

func newClock(wall func() time.Time) clock {
	if wall == nil {
		wall = time.Now
	}
	return clock{wall: wall}
}

// now is safe for concurrent use. UTC also strips the monotonic reading.
func (c *clock) now() time.Time { return c.wall().UTC() }

// read gives the time, and how far the clock has jumped since it was last read.
func (c *clock) read() (now time.Time, step time.Duration) {
	now = c.now()
	if !c.last.IsZero() {
		step = now.Sub(c.last) - time.Since(c.lastAt)
	}
	c.last = now
	c.lastAt = time.Now()
	if step.Abs() <= history.ClockSlack {
		return now, 0
	}
	c.step += step
	return now, step
}

// continueFrom notices a jump back since the audit's last run, and the return of a clock that was behind then.
// Any other jump forward looks like a pause between runs.
func (c *clock) continueFrom(lastRun time.Time, wasBehind time.Duration) {
	back := lastRun.Sub(c.now())
	switch {
	case back-wasBehind > history.ClockSlack:
		c.step -= back - wasBehind
	case back <= history.ClockSlack:
		c.step += wasBehind
	}
}
