package snapshot

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"

	jsonv2 "github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/textfile"
	"consul-auditor/internal/tree"
)

// maxSize holds some 500,000 instances.
const maxSize = 512 << 20

var (
	errTooLarge = errors.New("it is larger than the limit of 512 MiB")
	errForeign  = errors.New("it is not a snapshot: auditor show --format json writes one")
)

// ReadFile reads a snapshot. Its errors name the file.
func ReadFile(path string) (*Catalog, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	c, err := readFile(file)
	if err != nil {
		return nil, fmt.Errorf("snapshot %s: %w", path, err)
	}
	return c, nil
}

func readFile(file *os.File) (*Catalog, error) {
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	if info.Size() > maxSize {
		return nil, errTooLarge
	}
	text := bytes.NewBuffer(make([]byte, 0, info.Size()+bytes.MinRead))
	if _, err := text.ReadFrom(io.LimitReader(textfile.Decode(file), maxSize+1)); err != nil {
		return nil, err
	}
	if text.Len() > maxSize {
		return nil, errTooLarge
	}
	return Parse(text.Bytes())
}

// Parse reads the JSON of a File.
func Parse(text []byte) (*Catalog, error) {
	switch start := bytes.TrimSpace(text); {
	case len(start) == 0:
		return nil, errors.New("it is empty")
	case start[0] != '{':
		return nil, errForeign
	}
	var f File
	err := jsonv2.Unmarshal(text, &f)
	switch {
	case f.Schema > Schema:
		return nil, fmt.Errorf("its schema is %d, and this version reads up to %d: upgrade the auditor", f.Schema, Schema)
	case err != nil:
		return nil, located(text, err)
	case f.Schema < 1 || f.Instances == nil || f.Nodes == nil || f.ConfigEntries == nil || f.Sites == nil || f.Time.IsZero():
		return nil, errForeign
	case len(f.Sites) == 0:
		return nil, errors.New("it holds no datacenter")
	}
	return f.catalog()
}

// located names the line, and quotes no value.
func located(text []byte, err error) error {
	at := func(offset int64, what string) error {
		return fmt.Errorf("line %d: %s", 1+bytes.Count(text[:min(int(offset), len(text))], []byte("\n")), what)
	}
	if errors.Is(err, io.ErrUnexpectedEOF) {
		return at(int64(len(text)), "it is cut short")
	}
	if syntax, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
		return at(syntax.ByteOffset, "it is damaged: "+syntax.Err.Error())
	}
	if meaning, ok := errors.AsType[*jsonv2.SemanticError](err); ok {
		return at(meaning.ByteOffset, "it is damaged, or is not a snapshot: "+string(meaning.JSONPointer)+" has a value of the wrong kind")
	}
	return err
}

func (f *File) catalog() (*Catalog, error) {
	c := &Catalog{
		Snapshot: catalog.NewSnapshot(f.Time.UTC()), Service: f.Service, Recorded: f.Recorded, Detailed: f.Detailed, MaskKey: f.MaskKey,
		Doubts: f.Uncertain, Pending: f.Pending, Links: f.Links,
	}
	c.Coverage.Unasked = f.OtherDatacenters
	err := cmp.Or(
		addEach("sites", f.Sites, c.addSite),
		addEach("nodes", f.Nodes, c.addNode),
		c.addInstances(f.Instances),
		addEach("config_entries", f.ConfigEntries, c.addEntry),
	)
	if err != nil {
		return nil, fmt.Errorf("it is damaged: %w", err)
	}
	return c, nil
}

func addEach[T any](list string, items []T, add func(*T) error) error {
	for at := range items {
		if err := add(&items[at]); err != nil {
			return fmt.Errorf("/%s/%d: %w", list, at, err)
		}
	}
	return nil
}

func (c *Catalog) addSite(s *fileSite) error {
	site := catalog.Site{
		Datacenter: s.Datacenter, Partition: s.Partition, Enterprise: s.Enterprise, Namespaces: s.Namespaces,
		Visibility: catalog.Visibility(slices.Index(visibilities, s.Visibility)), Why: s.Why, Servers: s.Servers,
		EntryKinds: s.EntryKinds, EntriesWhy: s.EntriesWhy, EntriesHidden: s.EntriesHidden,
	}
	if site.Datacenter == "" || site.Partition == "" || site.Visibility < 0 {
		return errors.New("it lacks its datacenter, partition or visibility")
	}
	c.Coverage.Sites = append(c.Coverage.Sites, site)
	return nil
}

// vet refuses an item that has no place in the catalog.
func (c *Catalog) vet(scope catalog.Scope, isRepeated bool, health catalog.Health, names ...string) error {
	switch {
	case slices.Contains(names, ""):
		return errors.New("a name or ID is empty")
	case c.Coverage.Site(scope.Site()) == nil:
		return errors.New("its datacenter and partition are not among the sites")
	case isRepeated:
		return errors.New("it is there twice")
	case !slices.Contains([]catalog.Health{catalog.Passing, catalog.Warning, catalog.Critical, catalog.Maintenance}, health):
		return errors.New("its health is not passing, warning, critical or maintenance")
	}
	return nil
}

func (c *Catalog) checksOf(checks []fileCheck, health catalog.Health) []catalog.Check {
	if c.Recorded {
		return checksFor(health)
	}
	return convert(checks, func(check fileCheck) catalog.Check { return catalog.Check(check) })
}

func (c *Catalog) addNode(n *fileNode) error {
	node := &catalog.Node{
		NodeKey: catalog.NodeKey{Datacenter: n.Datacenter, Partition: n.Partition, Name: n.Node}, ID: n.ID, Address: n.Address,
		Translated: n.Translated, Meta: n.Meta, Checks: c.checksOf(n.Checks, n.Health), Indexes: catalog.Indexes(n.fileIndexes),
	}
	if n.Agent && !node.HasAgent() {
		node.Checks = append(node.Checks, catalog.Check{ID: catalog.AgentCheckID, Status: catalog.Passing})
	}
	err := c.vet(node.Scope(), c.Nodes[node.NodeKey] != nil, n.Health, n.Node)
	c.Nodes[node.NodeKey] = node
	return err
}

func (c *Catalog) addInstances(items []fileInstance) error {
	instances := make([]*catalog.Instance, 0, len(items))
	seen := make(map[placedInstance]bool, len(items))
	err := addEach("instances", items, func(f *fileInstance) error {
		if _, err := strconv.Atoi(f.Port.Text); err != nil && f.Port.Kind != catalog.TextValue {
			return errors.New("its port is neither a whole number nor a mask")
		}
		i := c.instanceOf(f)
		key := placedInstance{i.Key(), i.Service}
		err := c.vet(i.Scope, seen[key], f.Health, i.Namespace, i.Service, i.Node, i.ID)
		seen[key] = true
		instances = append(instances, i)
		return err
	})
	c.Add(instances...)
	return err
}

func (c *Catalog) instanceOf(f *fileInstance) *catalog.Instance {
	i := &catalog.Instance{
		Scope: f.Scope, Service: f.Service, Node: f.Node, ID: f.ID, Address: f.Address, Tags: f.Tags, Meta: f.Meta,
		Kind: f.Kind, Weights: catalog.Weights(f.Weights), TagOverride: f.TagOverride, Translated: f.Translated,
		Ports: f.Ports, VirtualAddress: f.VirtualAddress,
		Native: f.Native, ProxyUnknown: f.ProxyUnknown, Checks: c.checksOf(f.Checks, f.Health), Indexes: catalog.Indexes(f.fileIndexes),
	}
	setPort(i, f.Port)
	if p := f.Proxy; p != nil {
		i.Proxy = &catalog.Proxy{
			DestinationService: p.DestinationService, DestinationID: p.DestinationID, LocalAddress: p.LocalAddress, LocalPort: p.LocalPort,
			Mode: p.Mode, Protocol: p.Protocol, NomadJob: p.NomadJob, NomadNamespace: p.NomadNamespace,
			BindPort: p.BindPort, Exposed: p.Exposed, CentralUpstreams: p.CentralUpstreams,
			Upstreams: convert(p.Upstreams, func(u fileUpstream) catalog.Upstream { return catalog.Upstream(u) }),
		}
	}
	return i
}

func (c *Catalog) addEntry(e *fileEntry) error {
	body, err := tree.ParseJSON(e.Body)
	if err != nil || !body.Is(tree.Object) {
		return errors.New("its body is not an object")
	}
	key := catalog.EntryKey{Scope: e.Scope, Kind: e.Kind, Name: e.Name}
	err = c.vet(e.Scope, c.Entries[key] != nil, catalog.Passing, e.Namespace, e.Kind, e.Name)
	c.Entries[key] = &catalog.Entry{
		EntryKey: key, WrittenName: e.WrittenName, Body: body.JSON(), Writer: e.Writer, Rejections: e.Rejections,
		Indexes: catalog.Indexes(e.fileIndexes),
	}
	return err
}
