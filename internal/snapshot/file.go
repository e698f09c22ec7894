package snapshot

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"
	"time"

	"consul-auditor/internal/catalog"
)

// Schema is the version of the file. It rises only on a breaking change.
const Schema = 1

// File is a catalog as JSON.
type File struct {
	Schema int       `json:"schema"`
	Time   time.Time `json:"time"`
	// Complete is false exactly when something is uncertain.
	Complete  bool             `json:"complete"`
	Uncertain []Doubt          `json:"uncertain"`
	Pending   []catalog.Change `json:"pending,omitempty"`
	Service   string           `json:"service,omitempty"`
	Recorded  bool             `json:"recorded,omitempty"`
	MaskKey   string           `json:"mask_key,omitempty"`
	// Detailed is false where named ports and the further settings of proxies are left out.
	Detailed bool `json:"detailed,omitempty"`

	Sites            []fileSite     `json:"sites"`
	OtherDatacenters []string       `json:"other_datacenters,omitempty"`
	Nodes            []fileNode     `json:"nodes"`
	Instances        []fileInstance `json:"instances"`
	ConfigEntries    []fileEntry    `json:"config_entries"`
	Links            *catalog.Links `json:"links,omitempty"`
}

// visibilities names each catalog.Visibility.
var visibilities = []string{"full", "unverifiable", "filtered", "partial", "unread"}

type fileSite struct {
	Datacenter    string   `json:"datacenter"`
	Partition     string   `json:"partition"`
	Enterprise    bool     `json:"enterprise,omitempty"`
	Namespaces    []string `json:"namespaces,omitempty"`
	Visibility    string   `json:"visibility"`
	Why           string   `json:"why,omitempty"`
	EntryKinds    []string `json:"entry_kinds"`
	EntriesWhy    string   `json:"entries_why,omitempty"`
	EntriesHidden bool     `json:"entries_hidden,omitempty"`
	Servers       []string `json:"servers,omitempty"`
}

type fileNode struct {
	Datacenter string            `json:"datacenter"`
	Partition  string            `json:"partition"`
	Node       string            `json:"node"`
	ID         string            `json:"id"`
	Address    string            `json:"address"`
	Translated bool              `json:"translated,omitempty"`
	Meta       map[string]string `json:"meta"`
	Health     catalog.Health    `json:"health"`
	Agent      bool              `json:"agent"`
	Checks     []fileCheck       `json:"checks,omitempty"`
	fileIndexes
}

type fileInstance struct {
	catalog.Scope
	Service string            `json:"service"`
	Node    string            `json:"node"`
	ID      string            `json:"id"`
	Address string            `json:"address"`
	Port    catalog.Value     `json:"port"`
	Tags    []string          `json:"tags"`
	Meta    map[string]string `json:"meta"`
	// Health is the worst of its own checks and those of its node.
	Health         catalog.Health `json:"health"`
	Kind           string         `json:"kind,omitempty"`
	Weights        fileWeights    `json:"weights"`
	TagOverride    bool           `json:"enable_tag_override,omitempty"`
	Translated     bool           `json:"translated,omitempty"`
	Native         bool           `json:"connect_native,omitempty"`
	Ports          map[string]int `json:"ports,omitempty"`
	VirtualAddress bool           `json:"virtual_address,omitempty"`
	Proxy          *fileProxy     `json:"proxy,omitempty"`
	// ProxyUnknown is as in catalog.Instance.
	ProxyUnknown bool        `json:"proxy_unknown,omitempty"`
	Checks       []fileCheck `json:"checks,omitempty"`
	fileIndexes
}

type fileWeights struct {
	Passing int32 `json:"passing"`
	Warning int32 `json:"warning"`
}

type fileIndexes struct {
	Create uint64 `json:"create_index,omitempty"`
	Modify uint64 `json:"modify_index,omitempty"`
}

type fileCheck struct {
	ID          string         `json:"id"`
	Name        string         `json:"name"`
	Status      catalog.Health `json:"status"`
	Defined     bool           `json:"defined,omitempty"`
	OfAgent     bool           `json:"of_agent,omitempty"`
	NeverPassed bool           `json:"never_passed,omitempty"`
	Reason      string         `json:"reason,omitempty"`
	Output      string         `json:"-"`
	Create      uint64         `json:"create_index,omitempty"`
}

type fileProxy struct {
	DestinationService string         `json:"destination_service_name,omitempty"`
	DestinationID      string         `json:"destination_service_id,omitempty"`
	LocalAddress       string         `json:"local_service_address,omitempty"`
	LocalPort          int            `json:"local_service_port,omitempty"`
	Mode               string         `json:"mode,omitempty"`
	Protocol           string         `json:"protocol,omitempty"`
	Upstreams          []fileUpstream `json:"upstreams,omitempty"`
	NomadJob           string         `json:"nomad_job,omitempty"`
	NomadNamespace     string         `json:"nomad_namespace,omitempty"`
	BindPort           int            `json:"bind_port,omitempty"`
	Exposed            []string       `json:"exposed_paths,omitempty"`
	CentralUpstreams   int            `json:"central_upstreams,omitempty"`
}

type fileUpstream struct {
	Name       string            `json:"destination_name"`
	LocalPort  int               `json:"local_bind_port"`
	Type       string            `json:"destination_type,omitempty"`
	Datacenter string            `json:"datacenter,omitempty"`
	Peer       string            `json:"destination_peer,omitempty"`
	Namespace  string            `json:"destination_namespace,omitempty"`
	Partition  string            `json:"destination_partition,omitempty"`
	Protocol   string            `json:"protocol,omitempty"`
	Settings   map[string]string `json:"settings,omitempty"`
}

type fileEntry struct {
	catalog.Scope
	Kind        string          `json:"kind"`
	Name        string          `json:"name"`
	WrittenName string          `json:"written_name,omitempty"`
	Writer      catalog.Writer  `json:"writer,omitempty"`
	Body        json.RawMessage `json:"body"`
	Rejections  []string        `json:"rejections,omitempty"`
	fileIndexes
}

func convert[From, To any](items []From, one func(From) To) []To {
	var converted []To
	for _, item := range items {
		converted = append(converted, one(item))
	}
	return converted
}

// File gives the catalog in the form in which it is saved.
func (c *Catalog) File() *File {
	f := &File{
		Schema: Schema, Time: cmp.Or(c.ReadAt, c.Time), Complete: len(c.Doubts) == 0, Uncertain: c.Doubts, Pending: c.Pending,
		Service: c.Service, Recorded: c.Recorded, Detailed: c.Detailed, MaskKey: c.MaskKey, OtherDatacenters: c.Coverage.Unasked,
		Instances: convert(c.Instances(), c.fileInstance), Links: c.Links,
	}
	for _, s := range c.Coverage.Sites {
		f.Sites = append(f.Sites, fileSite{
			Datacenter: s.Datacenter, Partition: s.Partition, Enterprise: s.Enterprise, Namespaces: s.Namespaces,
			Visibility: visibilities[s.Visibility], Why: s.Why, Servers: s.Servers,
			EntryKinds: s.EntryKinds, EntriesWhy: s.EntriesWhy, EntriesHidden: s.EntriesHidden,
		})
	}
	for _, key := range slices.SortedFunc(maps.Keys(c.Nodes), catalog.NodeKey.Compare) {
		n := c.Nodes[key]
		f.Nodes = append(f.Nodes, fileNode{
			Datacenter: n.Datacenter, Partition: n.Partition, Node: n.Name, ID: n.ID, Address: n.Address, Translated: n.Translated,
			Meta: n.Meta, Health: n.Health(), Agent: n.HasAgent(), Checks: c.fileChecks(n.Checks), fileIndexes: c.fileIndexes(n.Indexes),
		})
	}
	for _, key := range slices.SortedFunc(maps.Keys(c.Entries), catalog.EntryKey.Compare) {
		e := c.Entries[key]
		entry := fileEntry{e.Scope, e.Kind, e.Name, e.WrittenName, e.Writer, e.Body, e.Rejections, c.fileIndexes(e.Indexes)}
		f.ConfigEntries = append(f.ConfigEntries, entry)
	}
	return f
}

func (c *Catalog) fileInstance(i *catalog.Instance) fileInstance {
	f := fileInstance{
		Scope: i.Scope, Service: i.Service, Node: i.Node, ID: i.ID, Address: i.Address, Port: i.PortValue(), Tags: i.Tags, Meta: i.Meta,
		Health: c.Health(i), Kind: i.Kind, Weights: fileWeights(i.Weights), TagOverride: i.TagOverride, Translated: i.Translated,
		Ports: i.Ports, VirtualAddress: i.VirtualAddress,
		Native: i.Native, ProxyUnknown: i.ProxyUnknown, Checks: c.fileChecks(i.Checks), fileIndexes: c.fileIndexes(i.Indexes),
	}
	if p := i.Proxy; p != nil {
		upstreams := convert(p.Upstreams, func(u catalog.Upstream) fileUpstream { return fileUpstream(u) })
		f.Proxy = &fileProxy{
			p.DestinationService, p.DestinationID, p.LocalAddress, p.LocalPort, p.Mode, p.Protocol, upstreams, p.NomadJob, p.NomadNamespace,
			p.BindPort, p.Exposed, p.CentralUpstreams,
		}
	}
	return f
}

func (c *Catalog) fileChecks(checks []catalog.Check) []fileCheck {
	if c.Recorded {
		return nil
	}
	return convert(checks, func(check catalog.Check) fileCheck { return fileCheck(check) })
}

func (c *Catalog) fileIndexes(indexes catalog.Indexes) fileIndexes {
	if c.Recorded {
		return fileIndexes{}
	}
	return fileIndexes(indexes)
}
