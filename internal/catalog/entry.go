package catalog

import (
	"cmp"
	"encoding/json"
	"errors"
	"strconv"
	"strings"
)

// EntryKey names a config entry. Name is in lower case, as Consul ignores its case.
type EntryKey struct {
	Scope
	Kind, Name string
}

// Compare orders config entries.
func (k EntryKey) Compare(o EntryKey) int {
	return cmp.Or(k.Scope.Compare(o.Scope), strings.Compare(k.Kind, o.Kind), strings.Compare(k.Name, o.Name))
}

// Entry is a config entry of any kind.
type Entry struct {
	EntryKey
	// Body is the normalised entry as JSON, without its key and indexes.
	Body   json.RawMessage
	Writer Writer
	Indexes
}

// EntryKinds lists every kind of config entry that is read. Older servers lack some.
var EntryKinds = []string{
	"api-gateway", "control-plane-request-limit", "exported-services", "file-system-certificate", "http-route",
	"ingress-gateway", "inline-certificate", "jwt-provider", "mesh", "proxy-defaults", "sameness-group",
	"service-defaults", "service-intentions", "service-resolver", "service-router", "service-splitter",
	"tcp-route", "terminating-gateway",
}

// ParseEntry normalises a config entry given as JSON, by Consul or by a spec. Parts of the scope
// that the document does not name stay empty.
func ParseEntry(doc []byte) (*Entry, error) {
	tree, err := ParseTree(doc)
	if err != nil {
		return nil, err
	}
	return NewEntry(tree)
}

// fixedNames holds the kinds of which there is one entry, whose name may be left out.
var fixedNames = map[string]string{"proxy-defaults": "global", "mesh": "mesh"}

// NewEntry is ParseEntry for a document that is already parsed, which it leaves as it is.
func NewEntry(doc *Tree) (*Entry, error) {
	if !doc.Is(ObjectTree) {
		return nil, errors.New("a config entry must be an object")
	}
	e := &Entry{}
	body := Tree{Kind: ObjectTree, Items: make([]*Tree, 0, len(doc.Items))}
	for _, field := range doc.Items {
		switch FoldKey(field.Key) {
		case "kind":
			e.Kind = strings.ToLower(field.Text)
		case "name":
			e.Name = strings.ToLower(field.Text)
		case "namespace":
			e.Namespace = field.Text
		case "partition":
			e.Partition = field.Text
		case "createindex":
			e.Create, _ = strconv.ParseUint(field.Text, 10, 64)
		case "modifyindex":
			e.Modify, _ = strconv.ParseUint(field.Text, 10, 64)
		case "hash", "status":
		default:
			body.Items = append(body.Items, field)
		}
	}
	e.Name = cmp.Or(e.Name, fixedNames[e.Kind])
	switch {
	case e.Kind == "":
		return nil, errors.New("the config entry has no Kind")
	case e.Name == "":
		return nil, errors.New("the config entry has no Name")
	}
	normal := normaliser{kind: e.Kind}.object(&body, "")
	e.Body, e.Writer = normal.JSON(), entryWriter(normal.Get("Meta"))
	return e, nil
}

// IsSingleton reports whether every partition has at most one entry of this kind, all under one name.
func (k EntryKey) IsSingleton() bool { return fixedNames[k.Kind] != "" }

func entryWriter(meta *Tree) Writer {
	source := meta.Get("external-source").String()
	if source == "kubernetes" {
		return WriterK8s
	}
	return cmp.Or(Writer(source), WriterUnknown)
}
