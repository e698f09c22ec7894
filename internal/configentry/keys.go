package configentry

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
	"sync"

	"github.com/hashicorp/consul/api"

	"consul-auditor/internal/tree"
)

// NewerKey is a key that is neither valid nor a slip for one that is.
type NewerKey struct {
	Key, Nearest string
	Line         int
}

// CheckKeys holds an entry's keys against those that Consul's client library has for its kind,
// so that they are as current as the library.
func CheckKeys(kind string, doc *tree.Node) ([]NewerKey, *tree.Error) {
	blank, known := blankEntry(kind)
	if !known {
		return nil, nil
	}
	body := tree.Node{Kind: tree.Object, Items: slices.Clone(doc.Items)}
	// Every kind is read back with these, whether or not its type has them.
	body.Remove("kind", "name", "namespace", "partition", "hash", "status", "createindex", "modifyindex")
	c := keyChecker{kind: kind}
	c.check(&body, blank)
	return c.newer, c.fault
}

// IsKindOfConsul reports whether Consul's client library has the kind, which may be newer than those in Kinds.
func IsKindOfConsul(kind string) bool {
	_, known := blankEntry(kind)
	return known
}

func blankEntry(kind string) (reflect.Type, bool) {
	entry, err := api.MakeConfigEntry(kind, "")
	return reflect.TypeOf(entry), err == nil
}

type keyChecker struct {
	kind  string
	newer []NewerKey
	fault *tree.Error
}

func (c *keyChecker) check(value *tree.Node, as reflect.Type) {
	for as.Kind() == reflect.Pointer || as.Kind() == reflect.Slice {
		as = as.Elem()
	}
	for _, child := range value.Items {
		switch {
		case c.fault != nil:
			return
		case value.Kind == tree.List:
			c.check(child, as)
		case as.Kind() == reflect.Map:
			c.check(child, as.Elem())
		case as.Kind() == reflect.Struct:
			c.field(child, fieldsOf(as))
		}
	}
}

func (c *keyChecker) field(field *tree.Node, valid *fields) {
	if as := valid.types[FoldKey(field.Key)]; as != nil {
		c.check(field, as)
		return
	}
	nearest, isSlip := Nearest(field.Key, valid.names)
	switch {
	case isSlip:
		c.fault = &tree.Error{Line: field.Line, Message: fmt.Sprintf("%s has no key %q here; the nearest is %q", c.kind, field.Key, nearest)}
	case len(c.newer) == maxNewerKeys:
		c.fault = &tree.Error{Line: field.Line, Message: fmt.Sprintf("the entry has more than %d unknown keys", maxNewerKeys)}
	default:
		c.newer = append(c.newer, NewerKey{field.Key, nearest, field.Line})
	}
}

const maxNewerKeys = 1000

// fields are the keys of one type of object.
type fields struct {
	names []string
	// types is by folded name, aliases included.
	types map[string]reflect.Type
}

var fieldsByType sync.Map

func fieldsOf(object reflect.Type) *fields {
	if cached, ok := fieldsByType.Load(object); ok {
		return cached.(*fields)
	}
	f := &fields{types: map[string]reflect.Type{}}
	for _, field := range reflect.VisibleFields(object) {
		f.names = append(f.names, field.Name)
		f.types[FoldKey(field.Name)] = field.Type
		for alias := range strings.SplitSeq(field.Tag.Get("alias"), ",") {
			if alias != "" {
				f.types[FoldKey(alias)] = field.Type
			}
		}
	}
	fieldsByType.Store(object, f)
	return f
}
