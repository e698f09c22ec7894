package catalog

import (
	"cmp"
	"slices"
	"strings"
)

// Health is a check's status, or the worst status of several checks.
type Health string

// The statuses, best first. Maintenance is a critical check that an operator set on purpose.
const (
	Passing     Health = "passing"
	Warning     Health = "warning"
	Critical    Health = "critical"
	Maintenance Health = "maintenance"
)

// AgentCheckID is the check that Consul keeps for each node that runs an agent.
const AgentCheckID = "serfHealth"

// Check is a health check.
type Check struct {
	ID, Name string
	Status   Health
	// Defined is true if the catalog holds what to run for the check, which an agent's own checks leave out.
	Defined bool
	// OfAgent is true if it has the type of a check that an agent runs, such as http or ttl.
	OfAgent bool
	// NeverPassed is true if it is critical, as a check starts out, and has not been written since it was registered.
	NeverPassed bool
	// Reason is Consul's own for a check that is not passing, in a few fixed words, or "".
	Reason string
	// Output is the first line of such a check's output, if the settings ask for that. It may hold a credential.
	Output string
	// Create is its CreateIndex.
	Create uint64
}

// IsMaintenance reports whether this is the check by which Consul marks maintenance mode.
func (c Check) IsMaintenance() bool {
	return c.ID == "_node_maintenance" || strings.HasPrefix(c.ID, "_service_maintenance:")
}

func (c Check) health() Health {
	if c.IsMaintenance() {
		return Maintenance
	}
	return c.Status
}

func worst(checks []Check) Health {
	h := Passing
	for _, c := range checks {
		h = worse(h, c.health())
	}
	return h
}

func worse(a, b Health) Health {
	order := [...]Health{Passing, Warning, Critical, Maintenance}
	if slices.Index(order[:], b) > slices.Index(order[:], a) {
		return b
	}
	return a
}

// Health is the worst of the instance's own checks. Snapshot.Health adds those of its node.
func (i *Instance) Health() Health { return worst(i.Checks) }

// Health is the worst of the node's own checks. A nil node passes.
func (n *Node) Health() Health {
	if n == nil {
		return Passing
	}
	return worst(n.Checks)
}

// HasAgent reports whether an agent owns the node, and so removes what it did not register.
func (n *Node) HasAgent() bool {
	return n != nil && slices.ContainsFunc(n.Checks, func(c Check) bool { return c.ID == AgentCheckID })
}

// AgentFailed reports whether the cluster has lost touch with the node's agent.
func (n *Node) AgentFailed() bool {
	return n != nil && slices.ContainsFunc(n.Checks, func(c Check) bool {
		return c.ID == AgentCheckID && c.Status == Critical
	})
}

// IsExternal reports whether the node has the meta by which the External Service Monitor picks the nodes whose checks it runs.
func (n *Node) IsExternal() bool { return n.Meta["external-node"] == "true" }

// FailingChecks gives the worst of an instance's checks and its node's, unless they all pass.
func (s *Snapshot) FailingChecks(i *Instance) []Check {
	status := Critical
	switch s.Health(i) {
	case Passing:
		return nil
	case Warning:
		status = Warning
	default:
	}
	checks := slices.Clone(i.Checks)
	if node := s.Nodes[i.NodeKey()]; node != nil {
		checks = append(checks, node.Checks...)
	}
	return slices.DeleteFunc(checks, func(c Check) bool { return c.Status != status })
}

// Title is the check's name or, if it has none, its ID.
func (c Check) Title() string { return cmp.Or(c.Name, c.ID) }

func namesOf(checks []Check) []string {
	var names []string
	for _, c := range checks {
		// The state file keeps a status without its check.
		if c.Title() != "" {
			names = append(names, c.Title())
		}
	}
	return names
}
