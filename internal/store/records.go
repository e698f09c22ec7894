package store

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/configentry"
)

// The records are the file's format, so they are apart from the catalog's types. They keep what a later
// difference needs. Of checks that is only the worst status, which is left out when passing.

type nodeRecord struct {
	ID      string            `json:"id,omitempty"`
	Address string            `json:"a,omitempty"`
	Meta    map[string]string `json:"m,omitempty"`
	Agent   bool              `json:"agent,omitempty"`
	stateRecord
}

type instanceRecord struct {
	Node        string            `json:"n"`
	ID          string            `json:"id"`
	Kind        string            `json:"k,omitempty"`
	Address     string            `json:"a,omitempty"`
	Port        int               `json:"p,omitempty"`
	MaskedPort  string            `json:"mp,omitempty"`
	Tags        []string          `json:"t,omitempty"`
	Meta        map[string]string `json:"m,omitempty"`
	Weights     [2]int32          `json:"w"`
	TagOverride bool              `json:"o,omitempty"`
	Upstreams   []upstreamRecord  `json:"u,omitempty"`
	// Proxy is nil in what an earlier release wrote.
	Proxy *proxyRecord `json:"x,omitempty"`
	Rest  uint16       `json:"r,omitempty"`
	stateRecord
}

type upstreamRecord struct {
	Name       string `json:"n"`
	LocalPort  int    `json:"p"`
	Type       string `json:"t,omitempty"`
	Datacenter string `json:"dc,omitempty"`
	Peer       string `json:"peer,omitempty"`
	Namespace  string `json:"ns,omitempty"`
	Partition  string `json:"ap,omitempty"`
	Protocol   string `json:"pr,omitempty"`
}

type proxyRecord struct {
	Native             bool   `json:"native,omitempty"`
	DestinationService string `json:"s,omitempty"`
	DestinationID      string `json:"id,omitempty"`
	LocalAddress       string `json:"a,omitempty"`
	LocalPort          int    `json:"p,omitempty"`
	Mode               string `json:"m,omitempty"`
	Protocol           string `json:"pr,omitempty"`
}

type entryRecord struct {
	Body        json.RawMessage `json:"b"`
	Writer      catalog.Writer  `json:"by,omitempty"`
	WrittenName string          `json:"n,omitempty"`
	stateRecord
}

type stateRecord struct {
	Create uint64         `json:"ci"`
	Modify uint64         `json:"mi"`
	Health catalog.Health `json:"h,omitempty"`
	// Since is when this version began, or 0 if that was before versions were kept.
	Since instant `json:"s,omitempty"`
}

func (r *stateRecord) State() *stateRecord { return r }

func (r *stateRecord) sameState(o *stateRecord) bool {
	return r.Create == o.Create && r.Health == o.Health
}

func (r *nodeRecord) SameAs(o *nodeRecord) bool {
	return r.sameState(o.State()) && r.ID == o.ID && r.Address == o.Address && r.Agent == o.Agent && maps.Equal(r.Meta, o.Meta)
}

func (r *instanceRecord) SameAs(o *instanceRecord) bool {
	sameProxy := r.Proxy == o.Proxy
	if r.Proxy != nil && o.Proxy != nil {
		sameProxy = *r.Proxy == *o.Proxy
	}
	return r.sameState(o.State()) && r.Kind == o.Kind && r.Address == o.Address && r.Port == o.Port && r.MaskedPort == o.MaskedPort &&
		r.Weights == o.Weights && r.TagOverride == o.TagOverride && slices.Equal(r.Tags, o.Tags) && maps.Equal(r.Meta, o.Meta) &&
		sameProxy && slices.Equal(r.Upstreams, o.Upstreams)
}

// equal disregards nothing.
func (r *instanceRecord) equal(o *instanceRecord) bool {
	return r.stateRecord == o.stateRecord && r.Rest == o.Rest && r.SameAs(o)
}

func (r *entryRecord) SameAs(o *entryRecord) bool {
	return r.sameState(o.State()) && r.WrittenName == o.WrittenName &&
		len(configentry.Compare(r.entry(catalog.EntryKey{}), o.entry(catalog.EntryKey{}))) == 0
}

func recordState(indexes catalog.Indexes, health catalog.Health) stateRecord {
	if health == catalog.Passing {
		health = ""
	}
	return stateRecord{Create: indexes.Create, Modify: indexes.Modify, Health: health}
}

func (r stateRecord) indexes() catalog.Indexes {
	return catalog.Indexes{Create: r.Create, Modify: r.Modify}
}

func (r stateRecord) checks() []catalog.Check {
	if r.Health == "" {
		return nil
	}
	return []catalog.Check{{Status: r.Health}}
}

func recordNode(n *catalog.Node) nodeRecord {
	return nodeRecord{n.ID, n.Address, n.Meta, n.HasAgent(), recordState(n.Indexes, n.Health())}
}

func (r *nodeRecord) node(key catalog.NodeKey) *catalog.Node {
	n := &catalog.Node{NodeKey: key, ID: r.ID, Address: r.Address, Meta: r.Meta, Checks: r.checks(), Indexes: r.indexes()}
	if r.Agent {
		n.Checks = append(n.Checks, catalog.Check{ID: catalog.AgentCheckID, Status: catalog.Passing})
	}
	return n
}

func recordInstances(instances []*catalog.Instance) []instanceRecord {
	records := make([]instanceRecord, len(instances))
	for at, i := range instances {
		records[at] = instanceRecord{
			Node: i.Node, ID: i.ID, Kind: i.Kind, Address: i.Address, Port: i.Port, MaskedPort: i.MaskedPort,
			Tags: i.Tags, Meta: i.Meta,
			Weights: [2]int32{i.Weights.Passing, i.Weights.Warning}, TagOverride: i.TagOverride, Rest: i.Rest,
			stateRecord: recordState(i.Indexes, i.Health()),
		}
		records[at].setProxy(i)
	}
	return records
}

func (r *instanceRecord) setProxy(i *catalog.Instance) {
	p := cmp.Or(i.Proxy, &catalog.Proxy{})
	for _, u := range p.Upstreams {
		r.Upstreams = append(r.Upstreams, upstreamRecord{u.Name, u.LocalPort, u.Type, u.Datacenter, u.Peer, u.Namespace, u.Partition, u.Protocol})
	}
	if !i.ProxyUnknown {
		r.Proxy = &proxyRecord{i.Native, p.DestinationService, p.DestinationID, p.LocalAddress, p.LocalPort, p.Mode, p.Protocol}
	}
}

func (r *instanceRecord) restoreProxy(i *catalog.Instance) {
	p := cmp.Or(r.Proxy, &proxyRecord{})
	i.ProxyUnknown = r.Proxy == nil
	i.Native = p.Native
	if *p == (proxyRecord{Native: p.Native}) && len(r.Upstreams) == 0 {
		return
	}
	i.Proxy = &catalog.Proxy{
		DestinationService: p.DestinationService, DestinationID: p.DestinationID,
		LocalAddress: p.LocalAddress, LocalPort: p.LocalPort, Mode: p.Mode, Protocol: p.Protocol,
	}
	for _, u := range r.Upstreams {
		i.Proxy.Upstreams = append(i.Proxy.Upstreams, catalog.Upstream{
			Name: u.Name, LocalPort: u.LocalPort, Type: u.Type, Datacenter: u.Datacenter, Peer: u.Peer,
			Namespace: u.Namespace, Partition: u.Partition, Protocol: u.Protocol,
		})
	}
}

func instancesOf(key catalog.ServiceKey, records []instanceRecord) []*catalog.Instance {
	instances := make([]*catalog.Instance, len(records))
	for at := range records {
		instances[at] = records[at].instance(key)
	}
	return instances
}

func (r *instanceRecord) instance(key catalog.ServiceKey) *catalog.Instance {
	i := &catalog.Instance{
		Scope: key.Scope, Service: key.Name, Node: r.Node, ID: r.ID, Kind: r.Kind,
		Address: r.Address, Port: r.Port, MaskedPort: r.MaskedPort,
		Tags: r.Tags, Meta: r.Meta, Weights: catalog.Weights{Passing: r.Weights[0], Warning: r.Weights[1]},
		TagOverride: r.TagOverride, Rest: r.Rest, Checks: r.checks(), Indexes: r.indexes(),
	}
	r.restoreProxy(i)
	return i
}

func recordEntry(e *catalog.Entry) *entryRecord {
	if e == nil {
		return nil
	}
	return &entryRecord{e.Body, e.Writer, e.WrittenName, recordState(e.Indexes, "")}
}

func (r *entryRecord) entry(key catalog.EntryKey) *catalog.Entry {
	return &catalog.Entry{EntryKey: key, WrittenName: r.WrittenName, Body: r.Body, Writer: r.Writer, Indexes: r.indexes()}
}
