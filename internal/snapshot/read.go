package snapshot

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"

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
	return Read(textfile.Decode(file))
}

// Read reads the JSON of a File. It holds neither the text nor the file's form of the instances.
func Read(text io.Reader) (*Catalog, error) {
	counted := &countingReader{Reader: text}
	decoder := jsontext.NewDecoder(counted)
	if kind := decoder.PeekKind(); kind != '{' {
		_, err := decoder.ReadToken()
		if errors.Is(err, io.EOF) {
			return nil, errors.New("it is empty")
		}
		return nil, cmp.Or(counted.err, errForeign)
	}
	var f File
	var list instanceList
	err := jsonv2.UnmarshalDecode(decoder, &f, jsonv2.WithUnmarshalers(jsonv2.UnmarshalFromFunc(list.decode)))
	if err == nil {
		err = expectEnd(decoder)
	}
	switch {
	case f.Schema > Schema:
		return nil, fmt.Errorf("its schema is %d, and this version reads up to %d: upgrade the auditor", f.Schema, Schema)
	case err != nil:
		return nil, cmp.Or(counted.err, located(err, decoder, counted.lines))
	case f.Schema < 1 || !list.isRead || f.Nodes == nil || f.ConfigEntries == nil || f.Sites == nil || f.Time.IsZero():
		return nil, errForeign
	case len(f.Sites) == 0:
		return nil, errors.New("it holds no datacenter")
	}
	return f.catalog(&list)
}

// countingReader counts lines, and ends a text that is too large.
type countingReader struct {
	io.Reader
	bytes, lines int
	// err is why the text could not be read to its end.
	err error
}

func (r *countingReader) Read(p []byte) (int, error) {
	n, err := r.Reader.Read(p)
	r.bytes += n
	r.lines += bytes.Count(p[:n], []byte("\n"))
	if r.bytes > maxSize {
		err = errTooLarge
	}
	if !errors.Is(err, io.EOF) {
		r.err = err
	}
	return n, err
}

func expectEnd(decoder *jsontext.Decoder) error {
	if _, err := decoder.ReadToken(); errors.Is(err, io.EOF) {
		return nil
	}
	return &jsontext.SyntacticError{ByteOffset: decoder.InputOffset(), Err: errors.New("something follows its end")}
}

// located names the line, and quotes no value. The decoder has been given so many lines, and holds some of them still.
func located(err error, decoder *jsontext.Decoder, lines int) error {
	at := func(offset int64, what string) error {
		unread := decoder.UnreadBuffer()
		before := min(max(offset-decoder.InputOffset(), 0), int64(len(unread)))
		return fmt.Errorf("line %d: %s", 1+lines-bytes.Count(unread[before:], []byte("\n")), what)
	}
	if errors.Is(err, io.ErrUnexpectedEOF) {
		return fmt.Errorf("line %d: it is cut short", 1+lines)
	}
	if syntax, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
		return at(syntax.ByteOffset, "it is damaged: "+syntax.Err.Error())
	}
	if meaning, ok := errors.AsType[*jsonv2.SemanticError](err); ok {
		return at(meaning.ByteOffset, "it is damaged, or is not a snapshot: "+string(meaning.JSONPointer)+" has a value of the wrong kind")
	}
	return err
}

func (f *File) catalog(instances *instanceList) (*Catalog, error) {
	c := &Catalog{
		Snapshot: catalog.NewSnapshot(f.Time.UTC()), Service: f.Service, Recorded: f.Recorded, Detailed: f.Detailed, MaskKey: f.MaskKey,
		Doubts: f.Uncertain, Pending: f.Pending, Links: f.Links,
	}
	c.Coverage.Unasked = f.OtherDatacenters
	err := cmp.Or(
		addEach("sites", f.Sites, c.addSite),
		addEach("nodes", f.Nodes, c.addNode),
		c.addInstances(instances),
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
	return checksIn(checks)
}

func checksIn(checks []fileCheck) []catalog.Check {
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
