package churn

import (
	"slices"
	"time"

	"consul-auditor/internal/audit"
	"consul-auditor/internal/catalog"
	"consul-auditor/internal/history"
)

// failedRuns spots Nomad's way with a task that fails: a few restarts in place, then a new allocation, and again.
// It gives the end of each run, if they all took about as long.
func (line lineage) failedRuns(in *audit.Input) repeats {
	var ends repeats
	var lengths []time.Duration
	restarted := 0
	for _, instance := range line.instances() {
		ended, lasted := runsOf(in, instance)
		ends = append(ends, ended...)
		lengths = append(lengths, lasted...)
		if wasRestartedInPlace(in, instance) {
			restarted++
		}
	}
	if restarted < max(2, len(line)) {
		return nil
	}
	usual := medianDuration(lengths)
	if !mostOf(lengths, func(d time.Duration) bool { return (d - usual).Abs() < usual/4+audit.SameMoment }) {
		return nil
	}
	return ends
}

func wasRestartedInPlace(in *audit.Input, instance history.Presence) bool {
	if !audit.IsNomadTask(instance.ID) {
		return false
	}
	ends, _ := runsOf(in, instance)
	return len(ends) > 1
}

// runsOf gives the change at the end of each stretch for which the instance was watched being up, and its length.
// As a task restarts, Nomad removes the task's own services, and only fails the checks of its group's.
func runsOf(in *audit.Input, instance history.Presence) (ends repeats, lengths []time.Duration) {
	changes := instance.Changes
	if instance.Health != nil {
		changes = slices.Concat(changes, instance.Health.Changes)
		slices.SortStableFunc(changes, func(a, b *catalog.Change) int { return a.Time.Compare(b.Time) })
	}
	var start *catalog.Change
	for _, c := range changes {
		hasFallen := c.Type == catalog.HealthChanged && c.Health == catalog.Critical
		switch {
		case !history.SeenLive(c):
			return nil, nil
		case c.Type == catalog.Changed:
		case c.Type != catalog.Deregistered && !hasFallen:
			start = c
		case in.History().NearAgentRestart(c):
			start = nil // The task ran on.
		case start == nil:
		case hasFallen && start.Type != catalog.HealthChanged && c.Time.Sub(start.Time) <= audit.SameMoment:
			// A check that is registered after its instance starts as critical.
		default:
			ends = append(ends, c)
			lengths = append(lengths, c.Time.Sub(start.Time))
			start = nil
		}
	}
	return ends, lengths
}
