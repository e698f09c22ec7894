package lifecycle

import (
	"iter"

	"consul-auditor/internal/finding"
)

// outages holds, by the name of a service, the findings that say that it is down. An outage can pass from one rule to another.
type outages map[string][]*finding.Finding

func outagesIn(lists ...map[string]*finding.Finding) outages {
	byName := outages{}
	for _, findings := range lists {
		for _, f := range findings {
			if f.Down {
				byName[f.Service] = append(byName[f.Service], f)
			}
		}
	}
	return byName
}

// sharedWith yields the findings on the service that f says is down. It may be among them.
func (o outages) sharedWith(f *finding.Finding) iter.Seq[*finding.Finding] {
	return func(yield func(*finding.Finding) bool) {
		for _, other := range o[f.Service] {
			if f.Down && f.Overlaps(other.Scope) && !yield(other) {
				return
			}
		}
	}
}

// any reports whether one of the findings that share an outage with f passes a test.
func (o outages) any(f *finding.Finding, test func(*finding.Finding) bool) bool {
	for other := range o.sharedWith(f) {
		if test(other) {
			return true
		}
	}
	return false
}

func isPending(f *finding.Finding) bool { return f.Status == finding.StatusPending }

func isOpen(f *finding.Finding) bool { return !isPending(f) }
