package engine

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"consul-auditor/internal/finding"
	"consul-auditor/internal/lifecycle"
	"consul-auditor/internal/wait"
)

// pausingInstances keeps the pauses of a rolling restart, one instance after another, from adding up to a fault.
func pausingInstances(event lifecycle.Event) string {
	if event.Type != lifecycle.Opened || event.Finding.MayPause == 0 {
		return ""
	}
	return fmt.Sprint(event.Finding.Instances)
}

// outlastPauses takes out the transitions that it is too early to read again. A scan's last step waits for them instead.
func (e *Engine) outlastPauses(ctx context.Context, transitions map[transition]*finding.Finding, patience time.Duration) {
	paused := map[transition]time.Time{}
	var longest time.Duration
	for t, f := range transitions {
		if t.instances == "" {
			continue
		}
		paused[t] = cmp.Or(e.paused[t], time.Now())
		left := f.MayPause - time.Since(paused[t])
		if patience == untilDone {
			longest = max(longest, left)
		} else if left > 0 {
			delete(transitions, t)
		}
	}
	e.paused = paused
	if longest > 0 {
		e.config.Log.Info("waiting before a second read", "why", "it may be a restart or a rollout", "for", longest.Round(time.Second))
		_ = wait.Sleep(ctx, longest)
	}
}
