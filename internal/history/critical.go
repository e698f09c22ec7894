package history

import (
	"time"

	"consul-auditor/internal/catalog"
)

// CriticalSince says since when each critical instance has been seen critical without a break.
type CriticalSince map[catalog.InstanceKey]CriticalPeriod

// CriticalPeriod is the time for which one instance has been critical.
type CriticalPeriod struct {
	// CreateIndex tells the instance from an earlier one with its ID.
	CreateIndex uint64
	Since       time.Time
}

// After gives the periods that go on in a snapshot, and those that start with it.
// What the snapshot may have missed is kept as it was.
func (c CriticalSince) After(snapshot *catalog.Snapshot, now time.Time) CriticalSince {
	next := CriticalSince{}
	for key, period := range c {
		if site := snapshot.Coverage.Site(key.Scope); site == nil || site.Visibility >= catalog.Partial {
			next[key] = period
		}
	}
	// Few nodes are critical, so this spares most instances the look-up of theirs.
	criticalNodes := map[string]bool{}
	for key, node := range snapshot.Nodes {
		if node.Health() == catalog.Critical {
			criticalNodes[key.Name] = true
		}
	}
	for key, instances := range snapshot.Services {
		if !snapshot.Coverage.Read(key.Scope) {
			continue
		}
		for _, i := range instances {
			mayBeCritical := criticalNodes[i.Node] || i.Health() == catalog.Critical
			if mayBeCritical && snapshot.Health(i) == catalog.Critical {
				next[i.Key()] = c.periodOf(i, now)
			}
		}
	}
	return next
}

func (c CriticalSince) periodOf(i *catalog.Instance, now time.Time) CriticalPeriod {
	period, known := c[i.Key()]
	if known && period.CreateIndex == i.Create && !period.Since.After(now) {
		return period
	}
	return CriticalPeriod{CreateIndex: i.Create, Since: now.UTC()}
}

// WithIDs gives the same periods under other instance IDs.
func (c CriticalSince) WithIDs(rename func(id string) string) CriticalSince {
	renamed := make(CriticalSince, len(c))
	for key, period := range c {
		key.ID = rename(key.ID)
		renamed[key] = period
	}
	return renamed
}
