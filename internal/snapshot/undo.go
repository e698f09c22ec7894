package snapshot

import (
	"maps"
	"slices"
	"strconv"
	"strings"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/phrase"
)

// Undo takes a catalog back in time by its changes alone, which do not say all that was there.
type Undo struct {
	c         *Catalog
	instances map[placedInstance]*catalog.Instance
	// inexact names the services, nodes and config entries of which something could not be undone.
	inexact map[string]bool
}

// placedInstance has the service too, as an ID can move from one to another.
type placedInstance struct {
	catalog.InstanceKey
	service string
}

// NewUndo takes a catalog that shares nothing, and changes it in place.
func NewUndo(c *Catalog) *Undo {
	u := &Undo{c: c, instances: map[placedInstance]*catalog.Instance{}, inexact: map[string]bool{}}
	for _, i := range c.Instances() {
		u.instances[placedInstance{i.Key(), i.Service}] = i
	}
	return u
}

// Change undoes one. The newest must come first.
func (u *Undo) Change(c *catalog.Change) {
	if u.c.Coverage.Site(c.Site()) == nil {
		return
	}
	switch c.Object() {
	case catalog.InstanceObject:
		u.instance(c)
	case catalog.NodeObject:
		u.node(c)
	case catalog.EntryObject:
		u.entry(c)
	case catalog.NoObject:
	}
}

func (u *Undo) instance(c *catalog.Change) {
	key := placedInstance{c.InstanceKey(), c.Service}
	switch i := u.instances[key]; {
	case c.Type == catalog.Registered:
		delete(u.instances, key)
	case c.Type == catalog.Deregistered:
		u.inexact[c.Service] = true
		u.instances[key] = &catalog.Instance{
			Scope: c.Scope, Service: c.Service, Node: c.Node, ID: c.ID, Checks: checksFor(c.Health), ProxyUnknown: true,
		}
	case i != nil:
		for _, f := range c.Fields {
			if !undoField(i, f) {
				u.inexact[c.Service] = true
			}
		}
	}
}

// checksFor stands in for checks of which only the worst status is known.
func checksFor(health catalog.Health) []catalog.Check {
	if health == "" || health == catalog.Passing {
		return nil
	}
	return []catalog.Check{{Status: health}}
}

// undoField reports whether it knows the field.
func undoField(i *catalog.Instance, f catalog.FieldChange) bool {
	switch f.Field {
	case "tags":
		i.Tags = f.Before.List
	case "address":
		i.Address = f.Before.Text
	case "port":
		setPort(i, f.Before)
	case catalog.HealthField:
		i.Checks = checksFor(catalog.Health(f.Before.Text))
	case "other":
	default:
		return undoMeta(&i.Meta, f)
	}
	return true
}

func setPort(i *catalog.Instance, port catalog.Value) {
	i.MaskedPort = ""
	i.Port = 0
	if port.Kind == catalog.TextValue {
		i.MaskedPort = port.Text
	} else {
		i.Port, _ = strconv.Atoi(port.Text) // An absent port is 0.
	}
}

func undoMeta(meta *map[string]string, f catalog.FieldChange) bool {
	key, isMeta := strings.CutPrefix(f.Field, "meta.")
	switch {
	case !isMeta:
	case f.Before.Kind == catalog.AbsentValue:
		delete(*meta, key)
	case *meta == nil:
		*meta = map[string]string{key: f.Before.Text}
	default:
		(*meta)[key] = f.Before.Text
	}
	return isMeta
}

func (u *Undo) node(c *catalog.Change) {
	switch node := u.c.Nodes[c.NodeKey()]; {
	case c.Type == catalog.Registered:
		delete(u.c.Nodes, c.NodeKey())
	case c.Type == catalog.Deregistered:
		u.inexact["node "+c.Node] = true
		u.c.Nodes[c.NodeKey()] = &catalog.Node{NodeKey: c.NodeKey(), ID: c.NodeID, Checks: checksFor(c.Health)}
	case node != nil:
		for _, f := range c.Fields {
			switch f.Field {
			case "id":
				node.ID = f.Before.Text
			case "address":
				node.Address = f.Before.Text
			default:
				undoMeta(&node.Meta, f)
			}
		}
	}
}

func (u *Undo) entry(c *catalog.Change) {
	key := catalog.EntryKey{Scope: c.Scope, Kind: c.Kind, Name: c.Service}
	name := c.Kind + "/" + c.Service
	switch {
	case c.Type == catalog.Registered:
		delete(u.c.Entries, key)
		delete(u.inexact, name)
	case c.Type == catalog.Deregistered:
		u.inexact[name] = true
		u.c.Entries[key] = &catalog.Entry{EntryKey: key, Body: []byte("{}"), Writer: c.Writer}
	case len(c.Fields) > 0:
		u.inexact[name] = true
	}
}

// Finish completes the catalog, and says what is uncertain in it.
func (u *Undo) Finish() Doubt {
	clear(u.c.Services)
	u.c.Add(slices.Collect(maps.Values(u.instances))...)
	why := "only changes are recorded, so this is worked back from a later catalog, and health may have been otherwise"
	if len(u.inexact) > 0 {
		why += "; values are lacking or of a later time in " + phrase.CountAndName(slices.Collect(maps.Keys(u.inexact)), "item")
	}
	return Doubt{Why: why, Unknown: true}
}
