package lifecycle

import (
	"iter"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/finding"
)

// outages holds, by the name of a service, the findings that say that it is down. An outage can pass from one rule to another.
type outages map[string][]outage

type outage struct {
	scope catalog.Scope
	*finding.Finding
}

func outagesIn(lists ...map[string]*finding.Finding) outages {
	byName := outages{}
	for _, findings := range lists {
		for _, f := range findings {
			for _, service := range downServices(f) {
				byName[service.Name] = append(byName[service.Name], outage{service.Scope, f})
			}
		}
	}
	return byName
}

// sharedWith yields the findings on the services that f says are down. It may be among them.
func (o outages) sharedWith(f *finding.Finding) iter.Seq[*finding.Finding] {
	return func(yield func(*finding.Finding) bool) {
		for _, service := range downServices(f) {
			for _, other := range o[service.Name] {
				isSamePlace := other.scope.Admits(service.Scope) || service.Admits(other.scope)
				if isSamePlace && !yield(other.Finding) {
					return
				}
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

func downServices(f *finding.Finding) []catalog.ServiceKey {
	switch {
	case !f.Down:
		return nil
	case f.Service == "":
		return f.Services
	}
	return []catalog.ServiceKey{f.ServiceKey()}
}

func isPending(f *finding.Finding) bool { return f.Status == finding.StatusPending }

func isOpen(f *finding.Finding) bool { return !isPending(f) }
