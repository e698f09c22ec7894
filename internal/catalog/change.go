package catalog

import (
	"encoding/json"
	"time"
)

// ChangeType says what happened.
type ChangeType string

// The types of change.
const (
	Registered   ChangeType = "registered"
	Deregistered ChangeType = "deregistered"
	// Recreated is a removal and a return of which only the new CreateIndex was seen.
	Recreated ChangeType = "recreated"
	// Changed with no fields is a write that changed nothing, or several that cancelled out.
	Changed ChangeType = "changed"
	// HealthChanged is a change in the overall status of an instance, with the checks of its node.
	HealthChanged ChangeType = "health"
	// Gap marks a stretch in which changes cannot be known. A new baseline follows it.
	Gap ChangeType = "gap"
)

// Object is the kind of thing that a change happened to.
type Object int

// The objects. A gap has none.
const (
	NoObject Object = iota
	InstanceObject
	NodeObject
	// EntryObject is a config entry, whose name is in the change's Service.
	EntryObject
)

// Change is one event in the life of an instance, a node or a config entry, or a gap.
// Its JSON is the line that watch and history print.
type Change struct {
	// Time is when the change was seen.
	Time time.Time `json:"time"`
	// Since is the last read before it, where that was long enough ago to matter: it happened between the two.
	Since time.Time  `json:"since,omitzero"`
	Type  ChangeType `json:"type"`
	Scope
	Kind    string `json:"kind,omitempty"`
	Service string `json:"service"`
	Node    string `json:"node"`
	ID      string `json:"id"`
	// Fields is never nil.
	Fields []FieldChange `json:"changes"`
	// Index is the ModifyIndex after the change or, for a removal, the last one seen.
	Index  uint64 `json:"index,omitempty"`
	Writer Writer `json:"writer,omitempty"`
	// Health is that of the instance and its node: after the change or, for a removal, before it.
	Health Health `json:"health,omitempty"`
	// Checks names those that keep it from passing, after a registration or a change of health.
	Checks []string `json:"checks,omitempty"`
	// Flaps is set where the state file keeps one change of health for several.
	Flaps *Flaps `json:"flaps,omitempty"`
	// AgentFailed marks a change of health after which the agent of its node was out of touch.
	AgentFailed bool `json:"agent_failed,omitempty"`
	// NodeID is set where an agent owns the node.
	NodeID string `json:"node_id,omitempty"`
	// Mechanism is the likely way in which a removal came about. It never names the caller.
	Mechanism Mechanism `json:"mechanism,omitempty"`
	// Release is that of the instance. The state file keeps it.
	Release uint16 `json:"-"`
	// Why explains a gap.
	Why string `json:"why,omitempty"`
	// Holds is what came or went. It is set only where a reader of the state file asks for it.
	Holds *Holds `json:"holds,omitempty"`
	// Seen is not masked. It is for the state file alone, which masks it.
	Seen Sighting `json:"-"`
}

// Flaps are the changes of health that one stands for. It leads from the status before the first to that after the last.
type Flaps struct {
	Count int       `json:"count"`
	First time.Time `json:"first"`
}

// Sighting is what a change left behind or, for a removal, what it removed. An instance comes with its node.
type Sighting struct {
	Instance *Instance
	Node     *Node
	Entry    *Entry
}

// Holds is the content of an instance or a config entry.
type Holds struct {
	Address string            `json:"address,omitempty"`
	Port    Value             `json:"port,omitzero"`
	Tags    []string          `json:"tags,omitempty"`
	Meta    map[string]string `json:"meta,omitempty"`
	Body    json.RawMessage   `json:"body,omitempty"`
}

// Holds gives the instance's content.
func (i *Instance) Holds() *Holds {
	return &Holds{Address: i.Address, Port: i.PortValue(), Tags: i.Tags, Meta: i.Meta}
}

// FieldChange is one field's value before and after: "tags", "port", "meta.KEY" or a config entry's path.
type FieldChange struct {
	Field  string `json:"field"`
	Before Value  `json:"before"`
	After  Value  `json:"after"`
}

// NewGap records that the site of the scope cannot be followed from since, which may be zero, to at.
func NewGap(scope Scope, since, at time.Time, why string) Change {
	return Change{Time: at, Since: since, Type: Gap, Scope: scope, Fields: []FieldChange{}, Why: why}
}

// ServiceKey names the change's service.
func (c *Change) ServiceKey() ServiceKey { return ServiceKey{c.Scope, c.Service} }

// InstanceKey names the change's instance.
func (c *Change) InstanceKey() InstanceKey { return InstanceKey{c.Scope, c.Node, c.ID} }

// NodeKey names the change's node.
func (c *Change) NodeKey() NodeKey { return NodeKey{c.Datacenter, c.Partition, c.Node} }

// Object tells what the change happened to.
func (c *Change) Object() Object {
	switch {
	case c.Type == Gap:
		return NoObject
	case c.Kind != "":
		return EntryObject
	case c.ID != "":
		return InstanceObject
	}
	return NodeObject
}
