package notify

import (
	"cmp"
	"fmt"

	"consul-auditor/internal/finding"
	"consul-auditor/internal/phrase"
)

// Config says who is notified, and of what.
type Config struct {
	// Integrations have a key each of their own.
	Integrations []Integration
	// Routes are tried in order. What none selects goes to the default receivers.
	Routes []Route
	Policy
}

// Route sends the findings that it selects to receivers of its own.
type Route struct {
	finding.Selector
	// MinSeverity, if it is set, leaves milder findings to the later routes, and replaces that of the policy.
	MinSeverity finding.Severity
	// Receivers are keys of integrations.
	Receivers []string
}

// LeastSeverity is the lowest of which anyone may hear.
func (c *Config) LeastSeverity() finding.Severity {
	least := cmp.Or(c.MinSeverity, finding.Warning)
	for _, r := range c.Routes {
		least = min(least, cmp.Or(r.MinSeverity, least))
	}
	for _, i := range c.Integrations {
		least = min(least, cmp.Or(i.MinSeverity, least))
	}
	return least
}

// audience is some receivers, by key, and the severity from which they hear of a finding.
type audience struct {
	keys []string
	from finding.Severity
}

type matchedRoute struct {
	matches     func(*finding.Finding) bool
	minSeverity finding.Severity
	audience
}

// router tells which receivers a finding is assigned to.
type router struct {
	routes           []matchedRoute
	defaults, alarms audience
	mirrors          []audience
}

func newRouter(c Config) *router {
	usual := cmp.Or(c.MinSeverity, finding.Warning)
	r := &router{defaults: audience{from: usual}}
	for _, route := range c.Routes {
		to := audience{route.Receivers, cmp.Or(route.MinSeverity, usual)}
		r.routes = append(r.routes, matchedRoute{route.Matcher(), route.MinSeverity, to})
	}
	for _, i := range c.Integrations {
		switch {
		case i.Mirrors:
			r.mirrors = append(r.mirrors, audience{[]string{i.Key}, cmp.Or(i.MinSeverity, usual)})
		case i.RoutedOnly:
			r.alarms.keys = append(r.alarms.keys, i.Key)
		default:
			r.defaults.keys = append(r.defaults.keys, i.Key)
		}
	}
	// Only where there is no default receiver must every team hear that the auditor is blind.
	if len(r.defaults.keys) > 0 {
		r.alarms = r.defaults
	}
	return r
}

func (r *router) audienceOf(f *finding.Finding) audience {
	if f.IsAlarm() {
		return r.alarms
	}
	for at := range r.routes {
		if route := &r.routes[at]; f.Severity >= route.minSeverity && route.matches(f) {
			return route.audience
		}
	}
	return r.defaults
}

// assignment is a finding that is a receiver's to hear of, from some severity.
type assignment struct {
	// Finding has the owner for whom the receiver hears of it.
	*finding.Finding
	from finding.Severity
	// key is the finding's ID. A receiver that mirrors has an alert for each further owner, whose key also names that owner.
	key string
}

// share gives each receiver's findings, by its key.
func (r *router) share(open map[string]*finding.Finding) map[string][]assignment {
	shares := map[string][]assignment{}
	assign := func(f *finding.Finding, to audience, key string) {
		if f.Severity < to.from {
			return
		}
		for _, receiver := range to.keys {
			share := shares[receiver]
			if hasIt := len(share) > 0 && share[len(share)-1].key == key; !hasIt {
				shares[receiver] = append(share, assignment{f, to.from, key})
			}
		}
	}
	for _, f := range open {
		assign(f, r.audienceOf(f), f.ID)
		for _, mirror := range r.mirrors {
			assign(f, mirror, f.ID)
		}
		for _, owner := range f.AlsoFor {
			theirs := *f
			theirs.Owner = owner
			assign(&theirs, r.audienceOf(&theirs), f.ID)
			for _, mirror := range r.mirrors {
				assign(&theirs, mirror, f.ID+" for "+owner)
			}
		}
	}
	return shares
}

func (r *router) unrouted(open map[string]*finding.Finding) error {
	if len(r.routes) == 0 || len(r.defaults.keys) > 0 || len(r.mirrors) > 0 {
		return nil
	}
	count := 0
	for _, f := range open {
		if to := r.audienceOf(f); len(to.keys) == 0 && f.IsFiring() && f.Severity >= to.from {
			count++
		}
	}
	if count == 0 {
		return nil
	}
	return fmt.Errorf("nobody is told of %s that no route selects: set a default Slack channel or webhook", phrase.Count(count, "finding"))
}
